"""Turns spans into a tree, though real ones overlap without nesting.

No call is dropped. Python frames keep their times, and other spans are trimmed to fit them.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotstep.formats import limits
from hotstep.formats.trace.calls import Calls, limited_levels
from hotstep.formats.trace.events import Events, among
from hotstep.formats.trace.spans import Spans
from hotstep.formats.trace.times import Times
from hotstep.model.frames import DEVICE_KINDS, MAIN_PROCESS, Frame, Kind
from hotstep.model.nodes import NONE, Indices, Mask
from hotstep.model.torch_names import PROFILER_STEP, RUN_BACKWARD

MAIN_THREAD = "MainThread"
_PYTHON_KINDS = (Kind.PYTHON, Kind.BUILTIN, Kind.MODULE, Kind.GC)
# Of two spans with the same times, the one that ranks lower holds the other.
_RANKS = np.ones(len(Kind), np.int8)
_RANKS[[Kind.LABEL, Kind.OPERATOR, Kind.BACKWARD, Kind.RUNTIME]] = 0, 2, 2, 3
_TRIMMING_ROUNDS = 8
_THREADS_TRIED = 16


def nest(events: Events) -> Calls:
    events = replace(events, thread=_with_backward_on_its_caller(events))
    kind, start, end = events.kind, events.start.copy(), events.end.copy()
    host = np.flatnonzero(~among(kind, DEVICE_KINDS)).astype(np.int32)
    _trim_to_python(events, start, end, host)
    order = _in_order(events, start, end, host)
    start, end, lane = start[order], end[order], events.thread[order]
    is_runtime = kind[order] == Kind.RUNTIME
    parent = _parents(lane, start, end, is_runtime)
    present = np.bincount(lane) > 0
    lanes, thread = np.flatnonzero(present), np.cumsum(present, dtype=np.int32)[lane]
    roots = 1 + len(lanes)
    parent = np.where(parent == NONE, thread, parent + roots)
    names = _thread_names(events, host, lanes)
    headings = [Frame(Kind.PROCESS, MAIN_PROCESS), *(Frame(Kind.THREAD, name) for name in names)]

    def after_roots(of_roots: object, column: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([np.broadcast_to(np.array(of_roots, column.dtype), roots), column])

    calls = Calls(
        parent=after_roots([NONE] + [0] * len(lanes), parent),
        event=after_roots(NONE, order),
        thread=after_roots(range(roots), thread),
        frame=after_roots(len(events.frames) + np.arange(roots), events.frame[order]),
        line=np.broadcast_to(np.int32(0), roots + len(order)),
        start=after_roots(events.start.min(), start),
        end=after_roots(events.end.max(), end),
        frames=[*events.frames, *headings],
    )
    del start, end, parent, thread, order, lane, host
    _remove_overlaps(calls, roots)
    return calls


def _with_backward_on_its_caller(events: Events) -> Indices:
    """Each event's thread, with autograd's work moved into the call that was waiting for it.

    That is where it runs on a CPU. What several of autograd's threads do at once cannot all move.
    """
    enters = [f.kind == Kind.BUILTIN and RUN_BACKWARD in f.name for f in events.frames]
    if not any(enters):
        return events.thread
    engine, backward = np.array(enters)[events.frame], events.kind == Kind.BACKWARD

    def spans(chosen: Mask, thread: int) -> Spans:
        chosen = chosen & (events.thread == thread)
        return Spans.union(events.start[chosen], events.end[chosen])

    moved = events.thread.copy()
    for caller in np.unique(events.thread[engine])[:_THREADS_TRIED]:
        waiting = spans(engine, caller) - spans(backward, caller)
        for helper in np.setdiff1d(events.thread[backward], caller)[:_THREADS_TRIED]:
            work = spans(backward & (moved == helper), helper)
            fits = waiting.within(work.start, work.end) == work.end - work.start
            work = Spans(work.start[fits], work.end[fits])
            own = np.flatnonzero(events.thread == helper)
            inside = work.holds(events.start[own]) & work.holds(events.end[own] - 1)
            moved[own[inside]] = caller
            waiting -= work
    return moved


def _in_order(events: Events, start: Times, end: Times, chosen: Indices) -> Indices:
    """By thread, then by start, and the outer span first. Only ties need the slow sort."""
    order = chosen[np.argsort(start[chosen], kind="stable")]
    order = order[np.argsort(events.thread[order].astype(np.uint16), kind="stable")]
    same = (np.diff(start[order]) == 0) & (np.diff(events.thread[order]) == 0)
    pairs = np.flatnonzero(same)
    at = np.union1d(pairs, pairs + 1)
    tied = order[at]
    kind = events.kind[tied]
    keys = events.external_id[tied], _RANKS[kind], -end[tied], kind == Kind.RUNTIME, start[tied]
    order[at] = tied[np.lexsort((*keys, events.thread[tied]))]
    return order


def _parents(lane: Indices, start: Times, end: Times, is_runtime: Mask) -> Indices:
    """The closest earlier span that outlasts the middle of each, found by pointer jumping."""
    middle = start + (end - start) // 2
    # In whole microseconds, a launch often seems to be an instant at the end of its operator.
    middle[is_runtime & (start == end)] -= 1
    parent = np.arange(-1, len(lane) - 1, dtype=np.int32)
    parent[np.flatnonzero(np.diff(lane)) + 1] = NONE
    looking = np.flatnonzero(parent != NONE)
    jumps = 0
    while (looking := looking[end[parent[looking]] <= middle[looking]]).size:
        parent[looking] = parent[parent[looking]]
        looking = looking[parent[looking] != NONE]
        jumps += 1
        limits.require_at_most(jumps, limits.MAX_DEPTH, "levels of nesting")
    # The runtime has a clock of its own, and never calls an operator.
    wrong = np.flatnonzero(~is_runtime & (parent != NONE))
    while (wrong := wrong[is_runtime[parent[wrong]]]).size:
        parent[wrong] = parent[parent[wrong]]
        wrong = wrong[parent[wrong] != NONE]
        jumps += 1
        limits.require_at_most(jumps, limits.MAX_DEPTH, "levels of nesting")
    return parent


def _remove_overlaps(calls: Calls, roots: int) -> None:
    parent, start, end = calls.parent, calls.start, calls.end
    siblings = np.argsort(parent[roots:], kind="stable") + roots
    earlier, later = siblings[:-1], siblings[1:]
    overlap = (parent[earlier] == parent[later]) & (end[earlier] > start[later])
    end[earlier[overlap]] = start[later[overlap]]
    del siblings, earlier, later
    for level in calls.levels[2:]:
        limit = end[parent[level]]
        if (beyond := end[level] > limit).any():
            late = level[beyond]
            end[late] = limit[beyond]
            start[late] = np.minimum(start[late], end[late])


def _trim_to_python(events: Events, start: Times, end: Times, host: Indices) -> None:
    """A label starts inside `__enter__` and ends inside `__exit__`: keep the part between them."""
    is_python = among(events.kind[host], _PYTHON_KINDS)
    if not is_python.any():
        return
    frames = _in_order(events, start, end, host[is_python])
    others = host[~is_python & (events.kind[host] != Kind.RUNTIME)]
    others = others[np.argsort(events.thread[others].astype(np.uint16), kind="stable")]
    lanes, firsts = np.unique(events.thread[frames], return_index=True)
    edges = np.searchsorted(events.thread[others], [lanes, lanes + 1]).T
    for own, (first, last) in zip(np.split(frames, firsts[1:]), edges, strict=True):
        if first < last:
            stack = _Stacks(start[own], end[own])
            spans = others[first:last]
            for _ in range(_TRIMMING_ROUNDS):
                if len(spans):
                    spans = stack.trim(start, end, spans)


class _Stacks:
    """The Python frames of one thread."""

    def __init__(self, start: Times, end: Times) -> None:
        self._start, self._end = start, end
        self._parent = _parents(
            np.zeros(len(start), np.int32), start, end, np.zeros(len(end), bool)
        )
        limited_levels(self._parent)

    def trim(self, start: Times, end: Times, spans: Indices) -> Indices:
        """Keeps the longest of the three parts that crossing frames cut a span into.

        Returns the spans that were moved into a frame, where they may cross deeper ones.
        """
        first, last = start[spans], end[spans]
        after, before = first.copy(), last.copy()
        at, frame = self._open_at(first)
        while (crossed := (frame != NONE) & (self._end[frame] < last[at])).any():
            at, frame = at[crossed], frame[crossed]
            after[at], frame = self._end[frame], self._parent[frame]
        at, frame = self._open_at(last)
        while (crossed := (frame != NONE) & (self._start[frame] > first[at])).any():
            at, frame = at[crossed], frame[crossed]
            before[at], frame = self._start[frame], self._parent[frame]
        at = np.flatnonzero((after != first) | (before != last))
        cuts = np.array([first[at], after[at], np.maximum(before, after)[at], last[at]])
        cuts = np.minimum(cuts, last[at])
        longest, each = np.diff(cuts, axis=0).argmax(axis=0), np.arange(len(at))
        start[spans[at]], end[spans[at]] = cuts[longest, each], cuts[longest + 1, each]
        moved: Indices = spans[at[longest != 1]]
        return moved

    def _open_at(self, times: Times) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Positions in `times`, and the innermost frame that is open at each."""
        frame = np.searchsorted(self._start, times) - 1
        at = np.flatnonzero(frame != NONE)
        while (at := at[self._end[frame[at]] <= times[at]]).size:
            frame[at] = self._parent[frame[at]]
            at = at[frame[at] != NONE]
        return np.arange(len(times)), frame


def _thread_names(events: Events, host: Indices, lanes: NDArray[np.intp]) -> list[str]:
    """Names without ids, so that ranks and repeats line up."""
    if not len(lanes):
        return []
    size, lane = len(events.threads), events.thread[host]
    is_step = np.array([frame.name.startswith(PROFILER_STEP) for frame in events.frames])
    steps = np.bincount(lane[is_step[events.frame[host]]], minlength=size)
    backward = np.bincount(lane[events.kind[host] == Kind.BACKWARD], minlength=size)
    counts = np.bincount(lane, minlength=size)
    threads = events.threads
    main = max(
        lanes,
        key=lambda i: (steps[i], threads[i].id == threads[i].process, not backward[i], counts[i]),
    )
    names = []
    for index in lanes:
        given = re.sub(r"^thread -?\d+ ?\((.*)\)$", r"\1", threads[index].name[:200]).strip()
        other = "autograd" if backward[index] else given or "thread"
        names.append(MAIN_THREAD if index == main else other)
    return names
