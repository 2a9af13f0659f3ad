"""Chooses the rule for steps, and makes steps by it. Nothing here has any effect outside itself."""

from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from hotstep.record.spool.records import Span
from hotstep.record.steps.clocks import COMPILATIONS, NO_TIME, OVERHEAD, WALL, plus
from hotstep.record.steps.forward_passes import SampleCounts, add_samples, models_samples

_PATIENCE = 32  # steps of other optimizers, after which the last one is taken to have retired
_MOST_IN_A_ROUND = 4
_SITES_KEPT = 64


class End(IntEnum):
    """What ends a stretch. The highest that a run has shown ends its steps."""

    NOTHING = 0
    MODULE = 1  # an outermost module returned
    BACKWARD = 2  # a batch or a forward pass followed a backward pass
    UPDATE = 3  # the same, with operators between that can update parameters
    OPTIMIZER = 4
    EXPLICIT = 5


class Site(NamedTuple):
    """Where the model ran without training."""

    place: int
    is_recorded: bool  # a site is known differently with the hooks off


class Stretch(NamedTuple):
    """The time between two boundaries."""

    span: Span
    is_recorded: bool
    samples: SampleCounts
    trains: bool = False  # it has a backward pass
    evaluation: Site | None = None
    end: End = End.NOTHING
    optimizer: int = 0  # that ended it
    given_samples: int | None = None


class Step(NamedTuple):
    span: Span
    gap: Span  # evaluation since the step before
    samples: int | None
    is_recorded: bool
    is_partly_recorded: bool = False

    @property
    def compiled(self) -> bool:
        return self.span[COMPILATIONS] + self.gap[COMPILATIONS] > 0

    @property
    def net_ticks(self) -> int:
        return max(0, self.span[WALL] - sum(self.span[OVERHEAD]) * self.is_recorded)


class Rule(NamedTuple):
    end: End = End.NOTHING
    trains: bool = False  # in a program that only infers, running the model is the work
    continuing: frozenset[int] = frozenset()  # optimizers that take turns, and are not the last
    routine: frozenset[Site] = frozenset()  # what comes before most steps is part of them

    def ends_step(self, stretch: Stretch) -> bool:
        return stretch.end == self.end != End.NOTHING and stretch.optimizer not in self.continuing

    def is_gap(self, stretch: Stretch) -> bool:
        site = stretch.evaluation
        return site is not None and self.trains and site not in self.routine


def split(stretches: Iterable[Stretch], rule: Rule) -> tuple[list[Step], list[Stretch]]:
    """The steps, and the stretches after the last of them."""
    steps: list[Step] = []
    rest: list[Stretch] = []
    for stretch in stretches:
        rest.append(stretch)
        if rule.ends_step(stretch):
            steps.append(join(rest, rule))
            rest = []
    return steps, rest


def join(stretches: list[Stretch], rule: Rule) -> Step:
    span = gap = NO_TIME
    counts: SampleCounts = {}
    counts_samples = True
    for stretch in stretches:
        if rule.is_gap(stretch):
            gap = plus(gap, stretch.span)
            continue
        span = plus(span, stretch.span)
        if counts_samples:
            add_samples(counts, stretch.samples)
        # Optimizers that take turns work on the same batch.
        counts_samples &= not (stretch.end == rule.end == End.OPTIMIZER)
    last, given = stretches[-1], stretches[-1].given_samples
    # The moment between an optimizer's step and hotstep.step() does not spoil a recorded step.
    is_brief = (
        len(stretches) > 1 and last.end == End.EXPLICIT and last.span[WALL] * 20 <= span[WALL]
    )
    recorded = [s.is_recorded for s in (stretches[:-1] if is_brief else stretches)]
    is_recorded = all(recorded)
    samples = models_samples(counts) if given is None and is_recorded else given
    return Step(span, gap, samples, is_recorded, any(recorded) and not is_recorded)


def condensed(stretches: Iterable[Stretch]) -> list[Stretch]:
    """The same time in a few stretches, none of which ends a step."""
    sums: dict[object, Stretch] = {}
    for stretch in stretches:
        key = stretch.evaluation, stretch.is_recorded
        earlier = sums.get(key) or Stretch(NO_TIME, stretch.is_recorded, {}, False, key[0])
        add_samples(earlier.samples, stretch.samples)
        span, trains = plus(earlier.span, stretch.span), earlier.trains or stretch.trains
        sums[key] = earlier._replace(span=span, trains=trains)
    return list(sums.values())


class Evidence:
    """Counts what the stretches so far have shown. The rule follows from that alone."""

    def __init__(self) -> None:
        self.rule = Rule()
        self._optimizers: list[int] = []  # in the order of their first steps
        self._turns_waited = self._optimizer_steps = 0
        # Who took turns before the last optimizer came, while that has stepped only once.
        self._before_newcomer: frozenset[int] | None = None
        self._steps = [0, 0]  # unrecorded and recorded
        self._steps_with: Counter[Site] = Counter()
        self._in_this_step: set[Site] = set()

    def add(self, stretch: Stretch) -> Rule:
        end, trains, continuing, routine = self.rule
        if stretch.end > end:  # all that came before was part of one step
            end, continuing, self._steps = stretch.end, frozenset(), [0, 0]
            self._steps_with = Counter(self._steps_with.keys())
            self._in_this_step = set(self._steps_with)
        if stretch.end == end == End.OPTIMIZER:
            continuing = self._continuing(stretch.optimizer, continuing)
        site, known = stretch.evaluation, self._steps_with
        if site and site not in self._in_this_step and (site in known or len(known) < _SITES_KEPT):
            self._in_this_step.add(site)
            known[site] += 1
        if known:
            # The first sighting says nothing of how often it comes.
            routine = frozenset(s for s in known if 2 * (known[s] - 1) > self._steps[s.is_recorded])
        self.rule = Rule(end, trains or stretch.trains, continuing, routine)
        if self.rule.ends_step(stretch):
            self._steps[stretch.is_recorded] += 1
            self._in_this_step.clear()
        return self.rule

    def at_the_end(self) -> Rule:
        if self.rule.end != End.OPTIMIZER or self._before_newcomer is None:
            return self.rule
        if len(self._optimizers) == self._optimizer_steps == 2:  # they made a single round
            return self.rule._replace(continuing=frozenset(self._optimizers[:1]))
        if self._optimizer_steps >= 2 * len(self._optimizers):  # the last never had another turn
            return self.rule._replace(continuing=self._before_newcomer)
        return self.rule

    @property
    def is_first_round(self) -> bool:
        """Whether a few optimizers have stepped once each, and may yet prove to take turns."""
        is_few = 0 < self._optimizer_steps == len(self._optimizers) <= _MOST_IN_A_ROUND
        return is_few and self.rule.end == End.OPTIMIZER

    def _continuing(self, optimizer: int, continuing: frozenset[int]) -> frozenset[int]:
        """A newcomer ends steps. If an earlier optimizer steps again, they take turns."""
        order = self._optimizers
        self._optimizer_steps += 1
        if order and optimizer == order[-1]:
            self._turns_waited, self._before_newcomer = 0, None
            return continuing
        self._turns_waited += 1
        if optimizer in order and self._turns_waited <= _PATIENCE:
            return continuing | frozenset(order[order.index(optimizer) : -1])
        self._optimizers = [
            *(other for other in order[-_PATIENCE:] if other != optimizer),
            optimizer,
        ]
        self._turns_waited = 0
        self._before_newcomer = None if optimizer in order else continuing
        return frozenset() if optimizer in order else continuing
