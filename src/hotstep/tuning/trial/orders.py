"""What a trial is told, and what it answers."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any

# Files in a trial's folder.
ORDERS, REPORT, LOG, RANKS = "orders.json", "report.json", "log", "ranks"
FOLDER_VARIABLE = "HOTSTEP_TRIAL"

# What can end a step, by precedence. The last two both mean "the model", with or without training.
RULES = ("mark", "optimizer", "backward", "module")
RESEED = "reseed"


@dataclass
class Orders:
    cwd: str = ""
    arguments: list[str] = field(default_factory=list)
    launcher: str = ""  # the source to run; without it, `arguments` are hotstep's own
    launcher_path: str = ""
    writable: list[str] = field(default_factory=list)  # folders that are written in earnest
    # Without a rule the trial is the scout: it finds the rule, the number of steps and the Facts.
    rule: str | None = None
    source: int = 0  # which optimizer or model ends a step, in order of appearance
    steps: int = 0
    deadline: float | None = None  # by time.monotonic; it stops at the first step after that
    counts_calls: bool = False  # which costs a little, so only if the scout saw them vary
    turn_steps: int = 0  # beside another trial, it runs this many at a time
    socket: int = -1  # on which it asks for its turns
    seconds: float = 0  # the scout stops after this much of the loop
    # To learn how differences grow: a relative nudge to every weight, or RESEED.
    disturbance: float | str | None = None


@dataclass
class Facts:
    """What the script does that no profile tells."""

    threads: int = 1
    cores: int = 1  # that it may use
    device: str = "cpu"
    fast_types: list[str] = field(default_factory=list)  # of bfloat16 and tf32, on that device
    float32: bool = False  # a model has float32 weights, and runs without autocast
    trains: bool = False
    compiled: bool = False
    denormals: bool = False
    host_peak_bytes: int = 0
    settings: list[str] = field(default_factory=list)  # that are on: debug modes, tf32, benchmark
    optimizers: list[dict[str, Any]] = field(default_factory=list)  # name, modes, mode
    loaders: list[dict[str, Any]] = field(default_factory=list)
    # Shares of the loop's time.
    collecting: float = 0
    loading: float = 0
    asleep: float = 0  # neither on a CPU nor waiting for one
    system: float = 0
    page_faults_per_second: float = 0
    sites: dict[str, tuple[str, int]] = field(default_factory=dict)  # the user's own lines


@dataclass
class Step:
    seconds: float  # since the step before it ended
    waited: float  # of those, for a CPU that other processes had
    compiled: bool
    values: list[float]  # losses, or a sample of the outputs
    inputs: list[float]  # a sample of an inference's whole-number inputs
    random: int  # a digest of the generators' states
    calls: int = 0  # of outermost models, if they were counted


@dataclass
class Report:
    steps: list[Step] = field(default_factory=list)
    rule: str | None = None
    source: int = 0
    ended: bool = False  # the script ended before it was stopped
    error: str | None = None
    solitary: bool = False  # one thread of one process did all the work
    pair: int = 0  # the same in two runs that took turns, and 0 in a run by itself
    peak_bytes: int | None = None  # of the device if there is one
    versions: dict[str, str] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)


def write(folder: str, name: str, message: Orders | Report) -> None:
    with open(os.path.join(folder, name), "w") as file:
        json.dump(asdict(message), file)


def read_orders(folder: str) -> Orders:
    with open(os.path.join(folder, ORDERS)) as file:
        return Orders(**json.load(file))


def read_report(folder: str) -> Report | None:
    try:
        with open(os.path.join(folder, REPORT)) as file:
            data = json.load(file)
    except (OSError, ValueError):
        return None
    parts = {"steps": [Step(**step) for step in data["steps"]], "facts": Facts(**data["facts"])}
    return Report(**data | parts)
