"""Turns what the native collector captured into a Profile."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hotstep.model.profile import Profile
from hotstep.model.run import Run
from hotstep.model.steps import PHASE_COLUMNS, Steps, Timeline
from hotstep.record import step_details, step_log
from hotstep.record.captured_tree import CapturedTree
from hotstep.record.excerpts import excerpts_for
from hotstep.record.step_notes import step_notes

if TYPE_CHECKING:
    from hotstep.record.native_recorder import NativeRecorder


def to_profile(
    recorder: "NativeRecorder", capture: dict[str, Any], run: Run, ns_a_tick: float
) -> Profile:
    book = recorder.steps.book
    rows, kept_steps = book.log.packed(), dict(book.details.timelines)
    steady_steps = book.details.steady_steps
    if recorder.steps.misses_steps:  # every figure for a step or a sample would be too large
        rows, steady_steps, capture = b"", 0, capture | {"kept": []}
    steps = _steps(rows, ns_a_tick)
    tree = CapturedTree(
        capture | {"steady_steps": steady_steps},
        recorder.census.ran,
        recorder.gauge.mean_costs(),
        ns_a_tick,
    )

    kept = {slot: (times, calls, shortest) for slot, times, calls, shortest in capture["kept"]}
    sampled = [times for slot, (times, _, _) in kept.items() if slot < step_details.SAMPLE_SIZE]
    samples = [tree.times_in_step(times) for times in sampled]
    timelines = [
        _timeline(title, kept_steps[slot], tree, *kept[slot])
        for title, slot in (("slowest", step_details.SLOWEST), ("typical", step_details.TYPICAL))
        if slot in kept and slot in kept_steps
    ]
    recorded = ~np.isnan(steps.forward_ns)
    run = replace(
        run,
        steps=int(steps.count.sum()) or None,
        recorded_steps=int(steps.count[recorded].sum()) if len(steps) else None,
        steady_steps=steady_steps if len(steps) else None,
        samples=_total(steps.samples, recorder.steps.samples_were_given),
        recorded_samples=_total(steps.samples[recorded], recorder.steps.samples_were_given),
        evaluated=recorder.steps.has_evaluated,
        overhead_ns=tree.overhead_ns,
    )
    found_samples = run.recorded_samples is not None
    notes = step_notes(recorder.steps, recorder.options, found_samples)
    if steps.count.max(initial=1) > 1:
        notes.append("The run was so long that each row of `steps` is the sum of several.")
    profile = tree.build(
        run,
        steps=steps,
        step_samples=np.array(samples, np.float32).reshape(len(samples), len(tree.builder)),
        timelines=timelines,
        deepest=[tree.frame_of_symbol(symbol) for symbol in capture["deepest"]],
        notes=[*recorder.notes, *notes, *tree.notes()],
    )
    for probe in recorder.probes:
        profile = probe.add_to(profile, tree.node_of)
    return replace(profile, sources=excerpts_for(profile, recorder.sources))


def _steps(packed: bytes, ns_a_tick: float) -> Steps:
    rows = np.frombuffer(packed).reshape(-1, step_log.WIDTH)
    rows = np.maximum(0, rows)  # the clocks of a thread that took over may be behind
    overhead = np.fmin(rows[:, step_log.PHASE_OVERHEADS], rows[:, step_log.PHASES])
    phases = np.rint((rows[:, step_log.PHASES] - overhead) * ns_a_tick)
    timed = np.rint(rows[:, step_log.NET_WALL] * ns_a_tick)
    wall = np.where(np.isnan(phases[:, 0]), timed, phases.sum(axis=1))
    count = rows[:, step_log.COUNT]
    return Steps.of(
        index=rows[:, step_log.INDEX],
        count=count,
        warmup=rows[:, step_log.WARMUP],
        samples=rows[:, step_log.SAMPLES],
        wall_ns=wall,
        slowest_ns=np.where(count == 1, wall, np.rint(rows[:, step_log.SLOWEST] * ns_a_tick)),
        overhead_ns=np.rint(overhead * ns_a_tick),
        **dict(zip(PHASE_COLUMNS, phases.T, strict=True)),
    )


def _total(samples: Any, were_given: bool) -> int | None:
    """A step in which no samples were found may have had some, so then there is no total."""
    missing = np.isnan(samples)
    return None if missing.all() or (missing.any() and not were_given) else int(np.nansum(samples))


def _timeline(
    title: str,
    step: step_details.KeptStep,
    tree: CapturedTree,
    times: bytes,
    calls: bytes,
    shortest: int,
) -> Timeline:
    node, start, duration = np.frombuffer(calls, np.int64).reshape(-1, 3).T
    # Starts count back from the step's end. Calls that began before the step are cut short.
    start = start + step.raw_ticks
    start, ends = np.maximum(0, start), start + duration
    shown = (tree.node_of[node] >= 0) & (ends > start)
    start_ns, end_ns = (np.rint(ticks[shown] * tree.ns_a_tick) for ticks in (start, ends))
    return Timeline(
        title=title,
        step=step.number,
        wall_ns=round(step.net_ticks * tree.ns_a_tick),
        shortest_ns=round(shortest * tree.ns_a_tick),
        node=tree.node_of[node][shown].astype(np.int32),
        start_ns=start_ns,
        duration_ns=end_ns - start_ns,
        self_ns=tree.times_in_step(times),
    )
