"""A Python loop dispatches many tiny operators."""

from collections.abc import Iterator

import numpy as np

from hotstep.model.frames import DEVICE_KINDS, OPERATOR_KINDS, Kind, Phase
from hotstep.model.nodes import NONE, Indices, Mask, Measures
from hotstep.model.torch_names import RUN_BACKWARD, UNBIND
from hotstep.model.units import duration
from hotstep.views.analysis.attribution import at, holds
from hotstep.views.analysis.source import is_recording
from hotstep.views.findings.finding import Finding
from hotstep.views.findings.loops import goes_over_data, loop_header
from hotstep.views.findings.own_lines import Place
from hotstep.views.findings.span import Span

LEAST_SHARE = 0.15
LEAST_TURNS = 10
LEAST_REPETITIONS = 50  # turns, of a loop that is not seen to go over data
LEAST_OPERATORS, LEAST_OPERATORS_A_STEP = 1000, 50
LEAST_ENTRIES = 5  # a loop that is entered less often is the program's main loop
# Up to this much of a call's own time is the cost of calling. The rest is work, which a batch
# has to do as well.
CALL_NS = 4_000
TRACED_CALL_NS = 8_000  # another profiler's overhead is still in its times
LEAST_CALLING_SHARE = 0.5  # of the loop's time

_ADVICE = (
    "Batch this loop: stack its inputs and call each operator once, or use torch.vmap. If a turn"
    " needs the one before, try torch.compile."
)


def find(span: Span) -> Iterator[Finding]:
    attribution = span.attribution
    dispatched = (
        attribution.dispatched & span.profile.is_kind(*OPERATOR_KINDS) & ~attribution.in_backward
    )
    if span.in_all_steps(span.calls[dispatched].sum()) < LEAST_OPERATORS or not len(span.lines):
        return
    turns, loops = _loops(span)
    loop_of_line = np.full(len(span.lines), NONE, np.int32)
    for number, entries in enumerate(loops.values()):
        loop_of_line[entries] = number
    line = at(span.lines.nearest(loop_of_line != NONE), span.lines.of_node)
    line = at(line, attribution.forward_node)  # a batch shortens backward too
    loop = np.where(attribution.apart == NONE, at(loop_of_line, line), NONE)
    ns, calling_ns = _costs(span)
    least = max(LEAST_OPERATORS / (span.steps or 1), LEAST_OPERATORS_A_STEP)
    large = np.bincount(loop + 1, calling_ns)[1:] >= LEAST_SHARE * span.wall_ns
    for number in np.flatnonzero(large).tolist():
        inside = loop == number
        operators, calling = span.calls[inside & dispatched].sum(), calling_ns[inside].sum()
        if operators < least or calling < LEAST_CALLING_SHARE * ns[inside].sum():
            continue
        # A loop of pure Python that touches a tensor now and then is another matter.
        if span.calls[inside & ~attribution.within_operator].sum() > 20 * operators:
            continue
        typical = turns[line[inside]][calling_ns[inside].argmax()]
        saving = span.of_host(calling * (1 - 1 / typical))
        each = ns[inside & attribution.within_operator & ~attribution.in_backward].sum() / operators
        also = " with its backward" if (inside & attribution.in_backward).any() else ""
        if span.is_worth(saving, LEAST_SHARE):
            yield span.finding(
                "tiny-ops",
                f"A loop of {typical:,.0f} turns dispatches {span.number(operators, 'operators')},"
                f" of {duration(each)} each. It takes {span.time(ns[inside].sum())}{also}.",
                _ADVICE,
                list(loops)[number],
                module=span.module_of(ns * inside),
                saving_ns=saving,
            )


def _loops(span: Span) -> tuple[Measures, dict[Place, list[int]]]:
    """How often each line runs when its function does, and the lines of each loop to batch."""
    lines = span.lines
    runs, entered = _runs(span), span.calls[_loop_owner(span)]
    turns = runs / np.maximum(entered, 1)
    # Turns that train, or take a batch from a loader, are steps.
    trains = span.calls * np.isin(span.nodes.phase, (Phase.OPTIMIZER, Phase.DATA))
    trains += span.calls * _engine(span)
    is_step = (lines.with_callees(trains) >= 0.999 * runs) & (runs > 0)
    stepping = set(zip(lines.function[is_step].tolist(), runs[is_step].tolist(), strict=True))
    found: dict[Place, list[int]] = {}
    for entry in np.flatnonzero(turns >= LEAST_TURNS).tolist():
        if (lines.function[entry], runs[entry]) not in stepping:
            found.setdefault(_loop_place(span, entry, runs), []).append(entry)

    def is_batchable(place: Place, entries: list[int]) -> bool:
        is_main_loop = not span.steps and entered[entries].max() < LEAST_ENTRIES
        is_long = turns[entries].max() >= LEAST_REPETITIONS
        return (is_long and not is_main_loop) or _over_data(span, place, entries)

    return turns, {place: body for place, body in found.items() if is_batchable(place, body)}


def _runs(span: Span) -> Measures:
    """A line ran as often as its rarest call. A loop over layers calls each once, so it is none."""
    lines = span.lines
    kinds = (Kind.PYTHON, Kind.BUILTIN, Kind.MODULE, *OPERATOR_KINDS)
    called = lines.called & span.profile.is_kind(*kinds) & (span.calls > 0)
    # What happens once in a while, such as a finaliser or a lazy set-up, says nothing of the line.
    called &= ~span.named(lambda frame: frame.name.endswith("__del__"))
    runs = np.full(len(lines), np.inf)
    np.minimum.at(runs, lines.of_node[called], span.calls[called])
    return np.where(np.isinf(runs), 0, runs)


def _loop_owner(span: Span) -> Indices:
    """Each line's function; for a generator, whose every turn is a call, what consumes it."""
    function = span.lines.function
    resumed: Mask = span.named(lambda frame: frame.name.endswith("<genexpr>"))[function]
    return np.where(resumed, span.nodes.parent[function], function).astype(np.int32)


def _loop_place(span: Span, entry: int, runs: Measures) -> Place:
    """The `for` line; failing that, the first line of the body that the profile knows of."""
    lines = span.lines
    frame, line = lines.frame(entry), int(lines.number[entry])
    if frame.name.endswith(("comp>", "<genexpr>")) or not line:
        return Place(frame.file, frame.line or None)
    source = span.profile.sources.get(frame.file, {})
    if header := loop_header(source, line):
        return Place(frame.file, header)
    alike = (lines.function == lines.function[entry]) & (runs >= runs[entry] / 2)
    first = int(lines.number[alike & (runs <= runs[entry] * 2)].min())
    return Place(frame.file, loop_header(source, first, gaps=2) or first)


def _over_data(span: Span, place: Place, entries: list[int]) -> bool:
    source, line = span.profile.sources.get(place.file or "", {}), place.line or 0
    if not source:  # a trace: a loop over a tensor takes it apart first
        takes = span.named(lambda frame: frame.name == UNBIND) & (span.calls > 0)
        line_of = span.lines.nearest(np.isin(span.lines.function, span.lines.function[entries]))
        return bool((at(line_of, span.lines.of_node[takes]) != NONE).any())
    header = source[line] if loop_header(source, line) == line else None
    body = [source.get(int(span.lines.number[entry]), "") for entry in entries]
    return goes_over_data(header, body)


def _costs(span: Span) -> tuple[Measures, Measures]:
    """Each node's time, and the part that is the cost of calling.

    A function of own code shares its own time among its calls, so that its lines have it, and
    so does the autograd engine among the nodes that it runs.
    """
    attribution, called = span.attribution, span.lines.called
    calls = span.calls * ~span.profile.is_kind(*DEVICE_KINDS)
    made = np.bincount(attribution.caller[called], calls[called], len(calls))
    shares = attribution.is_own & (made > 0)
    from_caller = (span.self_ns / np.maximum(made, 1e-9))[attribution.caller] * calls
    from_caller *= called & holds(shares, attribution.caller)
    engine, is_node = _engine(span), span.profile.is_kind(Kind.BACKWARD)
    engine_ns = span.self_ns[engine & ~attribution.awaits_backward].sum()
    from_caller += engine_ns * calls * is_node / max(calls[is_node].sum(), 1e-9)
    own = span.self_ns * ~shares
    limit = calls * (CALL_NS if is_recording(span.profile) else TRACED_CALL_NS)
    return own + from_caller, np.minimum(own, limit) + np.minimum(from_caller, limit)


def _engine(span: Span) -> Mask:
    return span.named(lambda frame: frame.kind == Kind.BUILTIN and RUN_BACKWARD in frame.name)
