"""Puts the stages together, and says what the trace could not tell."""

from dataclasses import replace

import numpy as np

from hotstep.formats.trace.backward import link_backward
from hotstep.formats.trace.call_stacks import with_call_stacks
from hotstep.formats.trace.calls import Calls
from hotstep.formats.trace.device import join_launches, timeline
from hotstep.formats.trace.events import Events
from hotstep.formats.trace.metadata import describe_run
from hotstep.formats.trace.nesting import nest
from hotstep.formats.trace.phases import find_phases
from hotstep.formats.trace.steps import divide_steps, find_windows, waits_for_gloo
from hotstep.formats.trace.tree import NO_LAUNCH, build_tree
from hotstep.model.frames import DEVICE_KINDS, Kind
from hotstep.model.invariants import check
from hotstep.model.nodes import NONE
from hotstep.model.profile import Profile
from hotstep.model.ranks import measure_rank
from hotstep.model.units import counted, duration

_SET_UP_FILES = ("<frozen importlib", "torch/_dynamo/convert_frame.py")


def build_profile(events: Events) -> Profile:
    calls = with_call_stacks(events, nest(events))
    graph = link_backward(events, calls)
    phase = find_phases(calls, graph.records)
    windows = find_windows(events, calls, phase)
    steps = divide_steps(calls, phase, windows)
    tree = build_tree(events, calls, graph, phase, join_launches(events, calls), windows)
    run = replace(
        describe_run(events.metadata),
        wall_ns=int(events.end.max() - events.start.min()),
        steps=len(windows) or None,
        recorded_steps=len(windows) or None,
        steady_steps=int((~windows.warmup).sum()) if len(windows) else None,
    )
    profile = Profile(
        run,
        tree.frames,
        tree.nodes,
        tree.modules,
        events.shape_texts,
        steps,
        tree.step_samples,
        device=timeline(events),
    )
    check(profile)
    waits = waits_for_gloo(calls, windows)
    notes = [*events.notes, *windows.notes, *_trimming(events, calls), *_limitations(profile)]
    notes += tree.notes
    ranks = [] if waits is None else [measure_rank(profile, waits)]
    return replace(profile, deepest=_deepest(profile), ranks=ranks, notes=notes)


def _deepest(profile: Profile) -> list[int]:
    nodes, is_python = profile.nodes, profile.is_kind(Kind.PYTHON)
    if not is_python.any():
        return []
    sets_up = np.array([any(part in f.file for part in _SET_UP_FILES) for f in profile.frames])
    depth = (is_python & (nodes.nearest(sets_up[nodes.frame]) == NONE)).astype(np.int32)
    for level in nodes.levels[1:]:
        depth[level] += depth[nodes.parent[level]]
    node, stack = int(depth.argmax()), []
    while node != NONE:
        if is_python[node]:
            stack.append(int(nodes.frame[node]))
        node = int(nodes.parent[node])
    return stack[::-1]


def _trimming(events: Events, calls: Calls) -> list[str]:
    lost = calls.of_events(events.end - events.start) - (calls.end - calls.start)
    trimmed = (lost > 0) & (calls.event != NONE)
    if not trimmed.any():
        return []
    return [
        f"Trimmed {counted(int(trimmed.sum()), 'span')} that overlapped others without nesting, "
        f"by {duration(lost[trimmed].sum(dtype=np.float64))} in all. Every call is counted."
    ]


def _limitations(profile: Profile) -> list[str]:
    nodes, notes = profile.nodes, []
    if profile.modules:
        notes.append("A trace has no attribute names, so modules are nested by who called whom.")
    elif len(profile.steps):
        notes.append("The trace has no modules, so the forward phase is guessed from operators.")
    if profile.is_kind(Kind.PYTHON).any() and nodes.line.any():
        notes.append("Python frames come from operators' stacks, and hold only operators' time.")
    elif profile.is_kind(Kind.PYTHON).any():
        notes.append("A trace gives the line of a function's def, not the line that was running.")
    launches = any(f.kind == Kind.RUNTIME and "Launch" in f.name for f in profile.frames)
    if launches and not profile.is_kind(*DEVICE_KINDS).any():
        notes.append("The trace has launches but no kernels, so device time is not known.")
    if (group := profile.is_kind(Kind.GROUP)).any():
        ns = nodes.device_ns[nodes.of_parent(group, False)].sum()
        share = ns / max(nodes.device_ns.sum(), 1)
        notes.append(f"{share:.1%} of device time has no launch, and is under {NO_LAUNCH}.")
    return notes
