"""The sentences at the top of the summary."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from hotstep.model.nodes import NONE
from hotstep.model.paths import place
from hotstep.model.profile import Profile
from hotstep.model.table import Row
from hotstep.model.units import counted, duration, size, three_digits
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.cycles import find_cycles
from hotstep.views.analysis.grouping import by_line
from hotstep.views.analysis.source import is_partial, is_recording
from hotstep.views.analysis.steady import Pace
from hotstep.views.stacks import deepest
from hotstep.views.steps import PHASES

_TOTALS = {"self_ns": "of self time on the host", "device_ns": "on the device"}


def title(profile: Profile) -> str:
    run = profile.run
    source = "" if is_recording(profile) else run.collector
    facts = [
        run.steps and counted(run.steps, "step"),
        is_partial(profile) and f"{run.recorded_steps:,} recorded",
        run.samples and counted(run.samples, "sample"),
        run.wall_ns and f"{duration(run.wall_ns)} " + ("in all" if run.finished else "so far"),
    ]
    name = f"{run.title} ({source})" if run.title and source else run.title or source
    return ": ".join(filter(None, [name, ", ".join(fact for fact in facts if fact)]))


def sentences(attribution: Attribution, steps: Pace | None, beside: dict[str, Any]) -> list[str]:
    profile, run = attribution.profile, attribution.profile.run
    said = [*_pace(steps)] if steps else []
    totals = dict(run.totals)
    if totals.get("primitive_calls") == totals.get("calls"):
        totals.pop("primitive_calls", None)
    if totals:
        said.append(f"In all: {', '.join(_total(*item) for item in totals.items())}.")
    if device := profile.device:
        span = max(device.busy_ns + device.idle_ns, 1)
        exposed = device.exposed_communication_ns
        said.append(
            f"{_device_scope(profile)}, the device was busy {duration(device.busy_ns)}"
            f" ({device.busy_ns / span:.0%}) and idle {duration(device.idle_ns)}"
            + f"; no computation covered {duration(exposed)} of communication" * bool(exposed)
            + "."
        )
    for peak in beside["memory_peaks"]:
        where = f", at {place(peak['file'], peak['line'])}" if peak["file"] else ""
        where += " during its backward" * bool(where and peak["in_backward"])
        said.append(f"Memory on {peak['device']} peaked at {size(peak['bytes'])}{where}.")
    said += _compiling(beside["compilations"])
    if run.overhead_ns:
        said.append(f"{duration(run.overhead_ns)} of overhead is subtracted; --raw puts it back.")
    return said


def _pace(steps: Pace) -> Iterator[str]:
    text = f"A step takes {duration(steps.mean_ns)}"
    if steps.median_ns is not None and steps.steps > 2:
        text += f" (mean of {steps.steps:,}; median {duration(steps.median_ns)})"
    if steps.samples_per_second:
        about = "" if steps.samples_are_counted else "about "
        text += f": {about}{three_digits(steps.samples_per_second)} samples a second"
    yield f"{text}."
    if steps.phases and (whole := sum(ns for ns in steps.phases.values() if ns > 0)):
        times = {name: steps.phases[f"{name}_ns"] for name in PHASES}
        shares = ", ".join(
            f"{name} {duration(ns / steps.phase_steps)} ({ns / whole:.0%})".replace(" ", "\xa0")
            for name, ns in times.items()
            if ns > 0
        )
        some = steps.phase_steps != steps.steps
        yield f"Phases{f' of {steps.phase_steps:,} recorded steps' if some else ''}: {shares}."


def _total(key: str, value: int) -> str:
    amount = duration(value) if key.endswith("_ns") else f"{value:,}"
    return f"{amount} {_TOTALS.get(key, key.removesuffix('_ns').replace('_', ' '))}"


def _compiling(compiled: list[Row]) -> Iterator[str]:
    if not compiled:
        return
    again = [row for row in compiled if row["reason"]]
    took = duration(sum(row["duration_ns"] for row in compiled))
    repeats = f", of which {len(again):,} compiled a function again" if again else ""
    yield f"{counted(len(compiled), 'compilation')} took {took}{repeats}."
    places = Counter((row["function"], row["file"], row["line"]) for row in again)
    for (function, file, line), times in places.most_common(2):
        reason = [r["reason"] for r in again if (r["file"], r["line"]) == (file, line)][-1]
        yield (
            f"{function}{f' ({place(file, line)})' if file else ''} was recompiled"
            f" {counted(times, 'time')},"
            f" last because: {reason.strip().partition(chr(10))[0][:200]}"
        )


def stack_sentences(attribution: Attribution) -> list[str]:
    """What there is to say of a source that is only a stack."""
    stack, frames = deepest(attribution), attribution.profile.frames
    if not stack:
        return []
    counts = Counter(stack)
    said = [
        f"The deepest stack has {counted(len(stack), 'frame')} of"
        f" {counted(len(counts), 'distinct function')}, and ends in {frames[stack[-1]].name}."
    ]
    for cycle, repeats in find_cycles(stack)[0][:1]:
        names = [frames[frame].name for frame in cycle]
        listed = " > ".join([*names[:3], *["…"] * (len(names) > 3)])
        said.append(
            f"A cycle of {counted(len(cycle), 'frame')} repeats {repeats:,} times: {listed}"
        )
    return said


def memory_peaks(attribution: Attribution) -> list[Row]:
    peaks = attribution.profile.memory_peaks
    if not peaks:
        return []
    lines = by_line(attribution)
    nowhere = dict.fromkeys(("file", "line", "function"))
    rows = (NONE if peak.node == NONE else lines.row[peak.node] for peak in peaks)
    return [
        {
            "device": peak.device,
            "bytes": peak.bytes,
            "in_backward": None if peak.node == NONE else bool(attribution.in_backward[peak.node]),
            **(nowhere if row == NONE else lines.labels[row]),
        }
        for peak, row in zip(peaks, rows, strict=True)
    ]


def compilations(profile: Profile) -> list[Row]:
    return [
        {**vars(one.place), "step": one.step, "duration_ns": one.duration_ns, "reason": one.reason}
        for one in profile.compilations
    ]


def _device_scope(profile: Profile) -> str:
    """Its times stand beside those of one step of one rank, and are not such times."""
    covered, ranks = profile.run.device_steps, len(profile.ranks)
    scope = f"Over {counted(covered, 'step')}" if covered else "In all"
    return scope + f", summed over {ranks:,} ranks" * (ranks > 1)
