"""Books finished steps: logs them, and has the ledger divide the tree among them."""

from collections.abc import Sequence

from hotstep.record import interference
from hotstep.record.clocks import WALL, Ledger
from hotstep.record.step_details import KeptStep, StepDetails
from hotstep.record.step_log import Step, StepLog

_NOTICEABLE = 0.2
_REVISABLE = 64  # so many first steps can still be joined, if they prove to be parts of one


def joined(steps: Sequence[Step], samples: int | None) -> Step:
    span = tuple(map(sum, zip(*(step.span for step in steps), strict=True)))
    unrecorded = sum(step.span[WALL] for step in steps if not step.recorded)
    # The moment between an optimizer's step and hotstep.step() does not spoil a recorded step.
    return Step(span, samples, any(s.recorded for s in steps) and unrecorded * 20 <= span[WALL])


def total_samples(steps: Sequence[Step]) -> int | None:
    counts = [step.samples for step in steps if step.samples is not None]
    return sum(counts) if counts else None


class StepBook:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._interference = interference.Meter()
        self.start_over()

    def start_over(self) -> None:
        self._ledger.forget_steps()
        self.log = StepLog()
        self.has_partial_step = False  # in the tree, though the log calls it unrecorded
        self.disturbed = 0  # steps that a snapshot may have slowed noticeably
        self.details = StepDetails(self._ledger)
        self.first_steps: list[Step] = []  # past _REVISABLE, each may be the sum of many

    def add(self, step: Step, is_whole_in_ledger: bool = True) -> None:
        number = self.log.count
        net_ticks = self.log.add(step)
        steady = number > 0 and step.recorded and not step.compiled and is_whole_in_ledger
        disturbed = self._interference.share()
        self.disturbed += disturbed > _NOTICEABLE
        if steady:
            self.details.offer(KeptStep(number, net_ticks, step.span[WALL]), disturbed)
        if step.recorded or not number:
            self._ledger.end_step(steady)
        self.first_steps.append(step)
        if len(self.first_steps) == 2 * _REVISABLE:
            rest = self.first_steps[_REVISABLE - 1 :]
            self.first_steps[_REVISABLE - 1 :] = [joined(rest, total_samples(rest))]

    def join_first(self, count: int) -> None:
        """Makes one step of the first `count`, if it is not too late."""
        steps = self.first_steps
        if len(steps) < _REVISABLE:
            self.start_over()
            recorded = {part.recorded for part in steps[:count]}
            first = joined(steps[:count], steps[0].samples)._replace(recorded=all(recorded))
            for step in [first, *steps[count:]]:
                self.add(step, is_whole_in_ledger=False)
            self.has_partial_step = len(recorded) > 1

    def disown_all(self) -> None:
        """The few steps so far keep their wall times, but the tree has forgotten them."""
        steps = self.first_steps
        self.start_over()
        for step in steps:
            self.add(step._replace(recorded=False))
