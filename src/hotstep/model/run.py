"""Facts about a run that are not in its tree. None always means not measured."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Accounting:
    """The parts of a run. They add up to its wall time, less the overhead that was subtracted."""

    imports_ns: int  # of libraries, before the first step
    setup_ns: int  # the rest of what came before the first step
    steps_ns: int  # warm-up included
    between_steps_ns: int
    after_ns: int  # since the last step ended


@dataclass(frozen=True)
class Run:
    collector: str  # "native", "torch", or the format that was read, such as "cProfile table"
    title: str = ""  # the script's name, or the heading of a pasted table
    wall_ns: int | None = None
    steps: int | None = None
    recorded_steps: int | None = None
    steady_steps: int | None = None  # recorded, and not warm-up
    device_steps: int | None = None  # steps that device time covers; None if all that was recorded
    samples: int | None = None  # over all steps
    recorded_samples: int | None = None
    evaluated: bool = False  # the model also ran outside the steps, on samples that do not count
    overhead_ns: int | None = None  # what was subtracted
    accounting: Accounting | None = None
    versions: dict[str, str] = field(default_factory=dict)  # hotstep, python, torch, cuda
    hardware: dict[str, str] = field(default_factory=dict)  # cpu, cores, threads, device
    rank: int | None = None
    world_size: int | None = None
    recursion_limit: int | None = None
    library_roots: list[str] = field(default_factory=list)  # torch's and the standard library's
    finished: bool = True  # False in a snapshot of a program that was still running
    # What a printed table says of the whole profile, of which its rows may be only a part.
    totals: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Module:
    """A row of Profile.modules, which are in tree order: each is followed by its descendants."""

    path: str
    class_name: str
    parent: int = -1  # the module that owns it, by its first name
    parameters: int | None = None  # with submodules, each parameter once
    shared: bool = False  # it has other names too


def in_tree_order(modules: list[Module]) -> tuple[list[Module], list[int]]:
    """The modules with each followed by its descendants, and where each has moved to."""
    children: dict[int, list[int]] = {}
    for index, module in enumerate(modules):
        children.setdefault(module.parent, []).append(index)
    ordered: list[Module] = []
    moved = [-1] * len(modules)
    waiting = children.get(-1, [])[::-1]
    while waiting:
        index = waiting.pop()
        owner, moved[index] = modules[index].parent, len(ordered)
        ordered.append(replace(modules[index], parent=moved[owner] if owner >= 0 else -1))
        waiting += children.get(index, [])[::-1]
    return ordered, moved


@dataclass(frozen=True)
class Rank:
    """What is kept of one rank when ranks are summed. Times are the mean of one step."""

    rank: int | None
    steps: int  # how many the means are over; 0 if there were none, and times are of the whole run
    step_ns: int | None
    waiting_ns: int | None  # in collectives
    waiting_deviation_ns: int | None = None  # its standard deviation over steps
    largest: dict[str, int] = field(default_factory=dict)  # own time of its dearest work, by name
    finished: bool = True


@dataclass(frozen=True)
class Device:
    """The device's timeline, with all streams together."""

    busy_ns: int
    idle_ns: int  # over whole steps and the gaps between them; without steps, over the whole run
    exposed_communication_ns: int
    idle_between_kernels_ns: int | None = None  # from its first activity to its last


@dataclass(frozen=True)
class Location:
    function: str
    file: str
    line: int


@dataclass(frozen=True)
class ThreadStack:
    """Where a thread was when a snapshot was taken, innermost frame first."""

    thread: str
    frames: list[Location]


@dataclass(frozen=True)
class Compilation:
    """One compilation of one function by torch.compile."""

    place: Location
    step: int | None  # None outside any step
    duration_ns: int
    reason: str | None  # why it was compiled again; None the first time


@dataclass(frozen=True)
class MemoryPeak:
    device: str
    bytes: int  # the most that the allocator had handed out at once
    node: int  # where that was reached; -1 if unknown
