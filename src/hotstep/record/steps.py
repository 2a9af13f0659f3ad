"""Finds a program's steps and samples from what the collector tells of it."""

import functools
import threading
import weakref
from collections.abc import Callable
from enum import IntEnum

from hotstep.record.clocks import NO_TIME, Ledger, Span, between
from hotstep.record.forward_passes import Forward, SampleCounts, count_samples, models_samples
from hotstep.record.options import Options
from hotstep.record.step_book import StepBook, joined, total_samples
from hotstep.record.step_log import Step
from hotstep.record.stretches import StepInProgress
from hotstep.record.turns import Turn, Turns


class Rule(IntEnum):
    """What ends a step. One rule serves the whole run: a higher one replaces what a lower found."""

    NONE = 0
    MODULE = 1
    OPTIMIZER = 2
    EXPLICIT = 3


class _Presence:
    """Lives as long as its thread."""


class _OpenForward:
    def __init__(self, forward: Forward, operators: int, began: Span | None) -> None:
        self.forward, self.operators, self.began = forward, operators, began
        self.calls_model = False


class StepFinder:
    """Follows one thread. `after_step` may switch the hooks, and says whether they are on."""

    def __init__(self, ledger: Ledger, options: Options, after_step: Callable[[], bool]) -> None:
        self._ledger, self._options, self._after_step = ledger, options, after_step
        self.book = StepBook(ledger)
        self.rule = Rule.NONE
        self.started = False  # a batch or a forward pass has shown where the first step starts
        self.samples_were_given = self.ignored_other_threads = False
        self._recording = True
        self._turns = Turns()
        self._round: list[Step] = []  # parts of a step, by optimizers that do not end it
        self._newcomers_step = 0
        self._open: list[_OpenForward] = []
        self._seen_model = False
        self._model = -1  # the module that ended the last step
        self._ran_elsewhere: set[int] = set()  # modules, on threads that are not followed
        self._module_mark = NO_TIME
        self._module_samples: SampleCounts = {}
        self._local = threading.local()
        self._follow_this_thread()
        self.progress = StepInProgress(functools.partial(ledger.clocks, True), self._cut)
        self._start_here(ledger.clocks(True))

    @property
    def has_evaluated(self) -> bool:
        return self.rule >= Rule.OPTIMIZER and self.progress.has_evaluated

    @property
    def misses_steps(self) -> bool:
        """Whether other threads ran steps too: the tree has their time, but the log lacks them."""
        if self.rule == Rule.MODULE:
            return self._model in self._ran_elsewhere
        return self.ignored_other_threads and bool(self._ran_elsewhere)

    def set_up_continues(self) -> None:
        if self._follows() and self.rule < Rule.OPTIMIZER and not self.progress.has_trained:
            self.started = self.rule == Rule.MODULE
            mark = self._ledger.clocks(True)
            self.progress.restart(mark) if self.started else self._start_here(mark)

    def batch_begins(self) -> None:
        if self._follows(takes_over=not self.started):
            self._start(self._ledger.clocks(False))
            self.progress.batch_begins()

    def forward_begins(self, forward: Forward, operators: int) -> None:
        if not self._follows(takes_over=not self._seen_model and self._is_idle()):
            return self._ran_elsewhere.add(forward.module)
        began = None if self.started else self._ledger.clocks(False)
        self._open.append(_OpenForward(forward, operators, began))
        if forward.is_call:
            self._start(self._open[0].began)
            self.progress.forward_begins(forward)

    def forward_ends(self, raised: bool, operators: int) -> None:
        if not self._follows() or not self._open:
            return
        ended = self._open.pop()
        forward = ended.forward
        worked = forward.samples is not None and operators > ended.operators
        if raised or not (forward.is_call or ended.calls_model or worked):
            return
        self._start(ended.began)
        self.progress.forward_ran(forward)
        if self.rule <= Rule.MODULE:
            count_samples(self._module_samples, forward)
        self._seen_model |= forward.has_parameters
        is_model = not forward.is_loss and (forward.has_parameters or not self._seen_model)
        if self._open:
            self._open[-1].calls_model = True
        elif is_model and self.rule <= Rule.MODULE:
            self._model = forward.module
            self._end_module_step()

    def backward_begins(self) -> None:
        if self._follows(takes_over=self.rule < Rule.OPTIMIZER):
            self.progress.backward_begins()

    def optimizer_stepped(self, optimizer: object) -> None:
        if self.rule > Rule.OPTIMIZER or not self._follows(takes_over=self.rule < Rule.OPTIMIZER):
            return
        turn = self._turns.turn_of(optimizer)
        self._round.append(self._finish(None))
        if self.rule != Rule.OPTIMIZER:
            self._adopt(Rule.OPTIMIZER)
        if turn == Turn.REVEALS_TURNS:
            self.book.join_first(self._newcomers_step + 1)
        if turn in (Turn.CONTINUES, Turn.REVEALS_TURNS):
            return
        if turn == Turn.ENDS_AS_NEWCOMER:
            self._newcomers_step = self.book.log.count
        parts, self._round = self._round, []
        if turn == Turn.ENDS_ALONE:
            for part in parts:
                self.book.add(part, is_whole_in_ledger=False)
        else:
            # Each optimizer's part works on the same batch.
            self.book.add(parts[0] if len(parts) == 1 else joined(parts, parts[0].samples))
        self._recording = self._after_step()

    def step_was_called(self, samples: int | None) -> None:
        if not self._follows(takes_over=self.rule < Rule.EXPLICIT):
            self.ignored_other_threads = True
            return
        step = self._finish(samples)
        self.samples_were_given |= samples is not None
        if self.rule == Rule.OPTIMIZER:
            parts = [*self.book.first_steps, *self._round, step]
            given = samples is not None or self._options.samples
            step = joined(parts, step.samples if given else total_samples(parts))
        if self.rule != Rule.EXPLICIT:
            self._adopt(Rule.EXPLICIT)
        self.book.add(step)
        self._recording = self._after_step()

    def steps_were_timed(self, steps: list[tuple[int, int | None]]) -> None:
        """The ticks and samples of calls of hotstep.step() that came with the hooks off."""
        for ticks, samples in steps:
            self.samples_were_given |= samples is not None
            given = self._options.samples if samples is None else samples
            self.book.add(Step(self.progress.finish_unwatched(ticks), given, False))

    def program_ended(self) -> None:
        # One step each, and no more, is a single round.
        if self.rule == Rule.OPTIMIZER and self._turns.undecided and self.book.log.count == 2:
            self.book.join_first(2)

    def _finish(self, samples: int | None) -> Step:
        if self._recording:
            span, counted = self.progress.finish()
        else:
            span, counted = self.progress.finish_unwatched(), None
        if samples is None:
            samples = self._options.samples or counted
        return Step(span, samples, self._recording)

    def _end_module_step(self) -> None:
        now = self._ledger.clocks(False)
        samples = self._options.samples or models_samples(self._module_samples)
        self.rule = Rule.MODULE
        self._ledger.cut(True)
        self.book.add(Step(between(self._module_mark, now), samples, True))
        self._module_mark, self._module_samples = now, {}
        self._after_step()

    def _adopt(self, rule: Rule) -> None:
        self._ledger.cut(True)
        self.rule = rule
        self.book.start_over()

    def _cut(self, in_step: bool) -> None:
        # Until a higher rule shows itself, the ledger follows the modules' steps.
        if self.rule != Rule.MODULE:
            self._ledger.cut(in_step)

    def _start(self, mark: Span | None) -> None:
        if not self.started and mark is not None and self.rule == Rule.NONE:
            self._start_here(mark)
        self.started = True

    def _start_here(self, mark: Span) -> None:
        self._ledger.cut(False)
        self.progress.restart(mark)
        self._module_mark, self._module_samples = mark, {}

    def _is_idle(self) -> bool:
        """Whether the followed thread has neither ended a step nor is calling a module."""
        return self.rule == Rule.NONE and not any(each.forward.is_call for each in self._open[:])

    def _follows(self, takes_over: bool = False) -> bool:
        """Whether the calling thread is the one whose steps count. Clocks are per thread."""
        followed = self._followed()
        if followed is not None and followed is getattr(self._local, "presence", None):
            return True
        if followed is not None and not takes_over:
            return False
        self._follow_this_thread()
        self._ran_elsewhere.update([each.forward.module for each in self._open])
        self._open.clear()
        self._start_here(self._ledger.clocks(True))
        return True

    def _follow_this_thread(self) -> None:
        self._local.presence = _Presence()
        self._followed = weakref.ref(self._local.presence)
