"""Notes which steps a window of Kineto's holds, for either collector."""

from hotstep.record.spool.records import CoveredSteps, Trace
from hotstep.record.steps.book import StepBook
from hotstep.record.unpatched import time


class StepsInWindow:
    """Only whole, steady steps count, so that dividing device time by their number is right."""

    def __init__(self) -> None:
        self.earlier = 0  # in windows that have closed
        self._steps: list[CoveredSteps] = []
        self._step_began: int | None = None  # if a window has been open ever since
        self._table = 0

    def __len__(self) -> int:
        return len(self._steps)

    def window_opens(self, between_steps: bool) -> None:
        self._steps, self._step_began = [], time.time_ns() if between_steps else None

    def step_ended(self, book: StepBook, window_is_open: bool) -> None:
        now, number = time.time_ns(), book.log.count - 1
        if book.log.table != self._table:  # what seemed to be steps were only parts of one
            self._table, self._steps, self.earlier = book.log.table, [], 0
        elif window_is_open and self._step_began and book.last_was_steady and not book.last_had_gap:
            self._steps.append(CoveredSteps(number, number, self._step_began, now))
        self._step_began = now if window_is_open else None

    def window_closed(self, trace: Trace) -> Trace:
        steps, self._steps, self._step_began = tuple(self._steps), [], None
        self.earlier += len(steps)
        return trace._replace(table=self._table, steps=steps)
