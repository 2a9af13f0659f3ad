"""Keeps track of which steps device time covers, for either collector."""

from dataclasses import replace
from typing import NamedTuple

from hotstep.model.nodes import Indices
from hotstep.model.notes import Note, Topic
from hotstep.model.profile import Profile
from hotstep.record.spool.records import CoveredSteps, DeviceStatus, DeviceWindow, StepFacts, Trace
from hotstep.record.writer.capture import Capture, NodeMap
from hotstep.record.writer.device import placing
from hotstep.record.writer.device.tally import Tally, finished_until
from hotstep.record.writer.device.window import Window, read_window

_RUNS_LISTED = 8


class _Steady(NamedTuple):
    tally: Tally | None = None
    steps: int = 0
    listed: tuple[tuple[int, int], ...] = ()  # the first few runs


class Coverage:
    """Device time is that of whole, steady steps, so that dividing it by their number is right.

    Without any such step it is that of all that was recorded.
    """

    def __init__(self) -> None:
        self._has_gaps = False
        self._all: Tally | None = None
        self._steady, self._table = _Steady(), 0

    def add_native(self, saved: DeviceWindow) -> None:
        if window := read_window(saved.trace):
            self.add(saved.trace, window, placing.in_tree(window, saved))

    def add(self, trace: Trace, window: Window, placed: Indices) -> None:
        """`placed` has the collector's node for each of the window's calls."""
        if not trace.has_device:
            return
        if trace.table != self._table:
            self._steady, self._table = _Steady(), trace.table
        if not self._has_gaps:
            everything = [window.start < window.closed_at]
            self._all = (self._all or Tally()).plus(window, placed, everything)
        self._has_gaps |= not window.is_complete
        until = finished_until(window)
        if runs := _joined([mark for mark in trace.steps if mark.end <= until]):
            tally, steps, listed = self._steady
            parts = [(window.start >= run.start) & (window.start < run.end) for run in runs]
            more = [CoveredSteps(*pair, 0, 0) for pair in listed] + runs
            self._steady = _Steady(
                (tally or Tally()).plus(window, placed, parts),
                steps + sum(run.last - run.first + 1 for run in runs),
                tuple((run.first, run.last) for run in _joined(more)[:_RUNS_LISTED]),
            )

    def add_to(self, profile: Profile, capture: Capture, node_of: NodeMap) -> Profile:
        status, facts = capture.records.last(DeviceStatus), capture.records.last(StepFacts)
        steady = self._steady if facts and facts.table == self._table else _Steady()
        if status is None or not (steady.steps or status.is_complete):
            return profile
        run, notes, has_gaps = profile.run, [], self._has_gaps or status.has_gaps
        if steady.tally:
            tally: Tally | None = steady.tally
            run = replace(run, device_steps=steady.steps)
            notes.append(_steps_note(steady, run.recorded_steps or steady.steps))
        elif has_gaps and run.steps:
            note = "Device time is not known, because no window held a whole step."
            return replace(profile, notes=[*profile.notes, Note(note, Topic.DEVICE)])
        elif (tally := self._all) and has_gaps:
            notes.append("Device time covers only the first part of the run, which has no steps.")
        else:
            notes.append("Device time covers all that was recorded.")
        if tally is None:
            return profile
        if tally.device is None:
            note = (
                "Kineto reported no kernels, so device time is not known. Either none ran, or "
                "it lacks permission, or another tool such as Nsight holds the device's counters."
            )
            return replace(profile, notes=[*profile.notes, Note(note, Topic.DEVICE)])
        if (share := tally.unplaced_share()) >= 0.0005:
            notes.append(f"{share:.1%} of device time was launched from unrecorded code.")
        profile = tally.add_to(profile, node_of, is_steady=steady.tally is not None)
        return replace(
            profile, run=run, notes=[*profile.notes, *(Note(n, Topic.DEVICE) for n in notes)]
        )


def _joined(runs: list[CoveredSteps]) -> list[CoveredSteps]:
    joined: list[CoveredSteps] = []
    for run in runs:
        if joined and joined[-1].last + 1 == run.first:
            joined[-1] = joined[-1]._replace(last=run.last, end=run.end)
        else:
            joined.append(run)
    return joined


def _steps_note(steady: _Steady, recorded: int) -> str:
    names = [f"{a:,} to {b:,}" if b > a else f"{a:,}" for a, b in steady.listed]
    if unlisted := steady.steps - sum(last - first + 1 for first, last in steady.listed):
        names.append(f"and {unlisted:,} more")
    return (
        f"Device time, and calls into the device's runtime, cover {steady.steps:,} of the "
        f"{recorded:,} recorded steps: {', '.join(names)}."
    )
