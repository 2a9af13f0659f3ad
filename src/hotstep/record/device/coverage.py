"""Keeps track of which steps device time covers, for either collector."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from hotstep.record.real_time import time
from hotstep.record.steps import StepFinder

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from hotstep.model.nodes import Indices
    from hotstep.model.profile import Profile
    from hotstep.record.device.tally import Tally
    from hotstep.record.device.window import Window

_RUNS_LISTED = 8


class _Run(NamedTuple):
    """Successive steps, and when they ran."""

    first: int
    last: int
    start: int
    end: int


class _Steady(NamedTuple):
    tally: "Tally | None" = None
    steps: int = 0
    listed: tuple[tuple[int, int], ...] = ()  # the first few runs


class Coverage:
    """Device time is that of whole, steady steps, so that dividing it by their number is right.

    Without any such step it is that of all that was recorded.
    """

    def __init__(self) -> None:
        self.has_gaps = False  # something was recorded while no window was open
        self._all: Tally | None = None
        self._steady = _Steady()
        self._marks: list[_Run] = []  # the open window's steady steps
        self._step_began: int | None = None  # if a window has been open ever since
        self._log: object = None
        self._counts = 0, 0

    @property
    def steps(self) -> int:
        return self._steady.steps

    @property
    def steps_in_window(self) -> int:
        return len(self._marks)

    def window_opens(self, between_steps: bool) -> None:
        self._marks, self._step_began = [], time.time_ns() if between_steps else None

    def step_ended(self, finder: StepFinder, window_is_open: bool) -> None:
        book, now = finder.book, time.time_ns()
        counts = book.details.steady_steps, finder.progress.evaluations
        if book.log is not self._log:  # what seemed to be steps were only parts of one
            self._log, self._steady, self._marks = book.log, _Steady(), []
        elif (
            window_is_open and self._step_began and counts == (self._counts[0] + 1, self._counts[1])
        ):
            self._marks.append(_Run(book.log.count - 1, book.log.count - 1, self._step_began, now))
        self._counts, self._step_began = counts, now if window_is_open else None

    def fold(self, window: "Window", placed: "Indices") -> None:
        """`placed` has the collector's node for each of the window's calls."""
        from hotstep.record.device.tally import Tally, finished_until

        marks, self._marks, self._step_began = self._marks, [], None
        if not self.has_gaps:
            everything = [window.start < window.closed_at]
            self._all = (self._all or Tally()).plus(window, placed, everything)
        self.has_gaps |= not window.is_complete
        until = finished_until(window)
        if runs := _joined([mark for mark in marks if mark.end <= until]):
            tally, steps, listed = self._steady
            parts = [(window.start >= run.start) & (window.start < run.end) for run in runs]
            more = [_Run(*pair, 0, 0) for pair in listed] + runs
            self._steady = _Steady(
                (tally or Tally()).plus(window, placed, parts),
                steps + sum(run.last - run.first + 1 for run in runs),
                tuple((run.first, run.last) for run in _joined(more)[:_RUNS_LISTED]),
            )

    def add_to(self, profile: "Profile", node_of: "NDArray[Any]") -> "Profile":
        steady, run, notes = self._steady, profile.run, []
        if steady.tally:
            tally: Tally | None = steady.tally
            run = replace(run, device_steps=steady.steps)
            notes.append(_steps_note(steady, run.recorded_steps or steady.steps))
        elif self.has_gaps and run.steps:
            note = "Device time is not known, because no window held a whole step."
            return replace(profile, notes=[*profile.notes, note])
        elif (tally := self._all) and self.has_gaps:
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
            return replace(profile, notes=[*profile.notes, note])
        if (share := tally.unplaced_share()) >= 0.0005:
            notes.append(f"{share:.1%} of device time was launched from unrecorded code.")
        profile = tally.add_to(profile, node_of, is_steady=steady.tally is not None)
        return replace(profile, run=run, notes=[*profile.notes, *notes])


def _joined(runs: list[_Run]) -> list[_Run]:
    joined: list[_Run] = []
    for run in runs:
        if joined and joined[-1].last + 1 == run.first:
            joined[-1] = joined[-1]._replace(last=run.last, end=run.end)
        else:
            joined.append(run)
    return joined


def _steps_note(steady: _Steady, recorded: int) -> str:
    names = [f"{first:,}" + f" to {last:,}" * (last > first) for first, last in steady.listed]
    if unlisted := steady.steps - sum(last - first + 1 for first, last in steady.listed):
        names.append(f"and {unlisted:,} more")
    return (
        f"Device time, and calls into the device's runtime, cover {steady.steps:,} of the "
        f"{recorded:,} recorded steps: {', '.join(names)}."
    )
