"""Gathers the time and samples of the step in progress, leaving evaluation out."""

from collections.abc import Callable

from hotstep.record.clocks import NO_TIME, WALL, Span, between, plus
from hotstep.record.forward_passes import (
    Forward,
    SampleCounts,
    add_samples,
    count_samples,
    models_samples,
)


class StepInProgress:
    """A step is a series of stretches, cut at batches and where the model changes mode.

    A stretch that ran the model without gradients or in eval mode, and no backward pass, is
    evaluation. A frozen teacher is not, because its stretch goes on to train on the same batch.
    """

    def __init__(self, clocks: Callable[[], Span], cut: Callable[[bool], None]) -> None:
        self._clocks, self._cut = clocks, cut
        self.has_trained = False  # ever
        self.evaluations = 0  # steps that some was left out of
        self.restart(clocks())

    def restart(self, mark: Span) -> None:
        self._kept = self._dropped = NO_TIME
        self._kept_samples: SampleCounts = {}
        self._dropped_samples: SampleCounts = {}
        self._trains = self._after_evaluation = False
        self._trained_modules: set[int] = set()
        self._begin_stretch(mark)

    def _begin_stretch(self, mark: Span) -> None:
        self._mark = mark
        self._samples: SampleCounts = {}
        self._evaluated: dict[int, Forward] = {}
        self._has_training = self._has_backward = self._has_batch = False

    @property
    def has_evaluated(self) -> bool:
        since_last_step = self._is_evaluation() or self._dropped != NO_TIME
        return self.evaluations > 0 or (self.has_trained and since_last_step)

    def batch_begins(self) -> None:
        if self._is_evaluation() or (self._after_evaluation and not self._has_training):
            self._end_stretch(in_step=False)
        elif self._has_backward:
            self._end_stretch(in_step=True)
        self._has_batch = True

    def forward_begins(self, forward: Forward) -> None:
        if forward.is_loss:
            return
        earlier = self._evaluated.get(forward.module)
        if (
            earlier
            and self._is_evaluation()
            and _resumes_training(earlier, forward, self._has_batch)
        ):
            self._end_stretch(in_step=False)
        elif (
            self._has_backward and not forward.training and forward.module in self._trained_modules
        ):
            self._end_stretch(in_step=True)

    def forward_ran(self, forward: Forward) -> None:
        count_samples(self._samples, forward)
        if forward.is_loss or not forward.has_parameters:
            return
        if forward.looks_like_evaluation:
            self._evaluated[forward.module] = forward
        else:
            self._has_training = True
            self._trained_modules.add(forward.module)

    def backward_begins(self) -> None:
        self._has_backward = self._has_training = self._trains = self.has_trained = True

    def finish(self) -> tuple[Span, int | None]:
        """The step's time and samples. The next step starts here."""
        if self._kept is self._dropped and not self._evaluated:  # one stretch, as is usual
            now = self._clocks()
            self._cut(True)
            result = between(self._mark, now), models_samples(self._samples)
            self.restart(now)
            return result
        self._end_stretch(in_step=not (self._trains and self._is_evaluation()))
        if not self.has_trained:  # in a program that only infers, that was the work
            self._kept = plus(self._kept, self._dropped)
            add_samples(self._kept_samples, self._dropped_samples)
        elif self._dropped != NO_TIME:
            self.evaluations += 1
        result = self._kept, models_samples(self._kept_samples)
        self.restart(self._mark)
        return result

    def finish_unwatched(self, ticks: int | None = None) -> Span:
        """As `finish`, for a step that ran with the hooks off and so has only a wall time.

        It ends now, or after `ticks`. The ledger is not cut: what ended just after the last
        recorded step, like the optimizer's own label, counts towards the next.
        """
        started = self._mark
        self._mark = self._clocks() if ticks is None else (started[WALL] + ticks, *started[1:])
        return (self._mark[WALL] - started[WALL], *NO_TIME[1:])

    def _is_evaluation(self) -> bool:
        return bool(self._evaluated) and not self._has_training

    def _end_stretch(self, in_step: bool) -> None:
        now = self._clocks()
        span = between(self._mark, now)
        if in_step:
            self._kept = plus(self._kept, span)
            add_samples(self._kept_samples, self._samples)
        else:
            self._dropped = plus(self._dropped, span)
            add_samples(self._dropped_samples, self._samples)
        self._cut(in_step or not self.has_trained)
        self._after_evaluation = not in_step
        self._begin_stretch(now)


def _resumes_training(earlier: Forward, now: Forward, on_one_batch: bool) -> bool:
    if now.training and not earlier.training:
        return True
    # Without gradients and then with them, on one batch, is how pseudo-labels are made.
    return now.with_gradients and not earlier.with_gradients and not on_one_batch
