"""The trials of one search: their runs by set of changes, and the budget that they spend."""

import time
from collections.abc import Callable
from dataclasses import replace

from hotstep.errors import HotstepError
from hotstep.model.units import counted, duration
from hotstep.tuning import evidence, numerics, pairs, speed
from hotstep.tuning.changes.change import CLASSES
from hotstep.tuning.evidence import Evidence
from hotstep.tuning.launcher import Choice, Program
from hotstep.tuning.process import Outcome
from hotstep.tuning.runner import Runner
from hotstep.tuning.trial.orders import Orders, Report

Mix = frozenset[Choice]
BASELINE: Mix = frozenset()

_LOOP_SHARE = 1 / 150  # of the budget, that a trial spends in the loop
_LEAST_LOOP_SECONDS, _LEAST_SCOUT_SECONDS = 0.25, 60
_MOST_PROFILED_STEPS, _BUILD_SECONDS = 50, 90
_HUNG_FACTOR, _HUNG_SECONDS = 4, 10
_LONGER_FACTOR = _HUNG_FACTOR - 1  # so that a run which still takes steps is never called hung
_BEFORE_THE_END = 0.9  # the rest is for the step under way, and for clearing up
_OTHER_WORK = (
    "its results change how often most steps call the model, as when episodes end elsewhere, so"
    " its speed cannot be compared"
)


def names(mix: Mix) -> str:
    return " + ".join(choice.change.name for choice in sorted(mix, key=lambda c: c.order))


class Failed(Exception):
    """A trial of `mix` crashed or hung, for the reason given."""

    def __init__(self, mix: Mix, reason: str) -> None:
        super().__init__(reason)
        self.mix = mix


class OutOfTime(Exception):
    pass


class Trials:
    def __init__(
        self,
        program: Program,
        runner: Runner,
        budget: float,
        say: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._program, self._runner, self._budget, self.say = program, runner, budget, say
        self._clock, self._began = clock, clock()
        self.runs: dict[Mix, list[Report]] = {}
        self.count = 0
        self.reserve = 0.0  # seconds that the search leaves for the confirmation
        self._costs: dict[Mix, float] = {}
        self._longer_costs: dict[tuple[Mix, int], float] = {}
        self._disturbed: dict[float | str, Report | None] = {}

    @property
    def spent(self) -> float:
        return self._clock() - self._began

    @property
    def left(self) -> float:
        return self._budget - self.spent - self.reserve

    def scout(self) -> None:
        """The first run, which settles what a step is and how many a trial takes."""
        target, limit = self._program.target, max(self._budget, _LEAST_SCOUT_SECONDS)
        asked = Orders(seconds=max(self._budget * _LOOP_SHARE, _LEAST_LOOP_SECONDS))
        outcome = self._start(BASELINE, asked, limit)
        self.first = report = outcome.report
        if outcome.timed_out:
            raise HotstepError(
                f"{target}: it did not get through a few steps in {limit:.0f} s; raise --budget,"
                " or give it arguments that shorten its set-up"
            )
        if report.error:
            remedy = "make it run under plain `python` first"
            if "ermission" in report.error or "readonly" in report.error:
                remedy += ", and let native code write only to new files under the working folder"
            raise HotstepError(f"{target}: it fails with no change made ({report.error}); {remedy}")
        if not speed.loop_steps([report]):
            raise HotstepError(
                f"{target}: it has no steps after warm-up; let it run for more, or end each with"
                " hotstep.step()"
            )
        self._asked = Orders(rule=report.rule, source=report.source, steps=len(report.steps))
        self._asked.counts_calls = len({step.calls for step in report.steps[1:]}) > 1
        if not self._asked.counts_calls:  # as the other runs will have it
            report.steps = [replace(step, calls=0) for step in report.steps]
        self.runs[BASELINE], self._costs[BASELINE] = [report], outcome.seconds
        self.step_seconds = speed.step_seconds([report])[0]
        self._turn_steps = pairs.turn_steps(report.facts, self.step_seconds)
        each = duration(self.step_seconds * 1e9)
        self.say(f"a step takes {each}; each trial runs {counted(len(report.steps), 'step')}")

    def gather_evidence(self) -> Evidence:
        steps = min(max(self._asked.steps // 2, 3), _MOST_PROFILED_STEPS)
        self.say(f"profiling {counted(steps, 'step')}")
        self.count += 1
        # The first recording builds the collector. Cut short, it would do so in every search.
        began, needed = self.spent, 2 * self.cost(BASELINE)
        share = max(self._budget / 3, needed)
        profile = self._runner.profile(steps, max(share, needed + _BUILD_SECONDS))
        self._budget += max(self.spent - began - share, 0)
        facts = self.first.facts
        return evidence.from_profile(facts, profile) if profile else Evidence(facts)

    @property
    def steps(self) -> int:
        return self._asked.steps

    @property
    def takes_turns(self) -> bool:
        """Then every run has another beside it."""
        return bool(self._turn_steps)

    def cost(self, mix: Mix, steps: int | None = None) -> float:
        """The seconds that a run is expected to take, with the one beside it if there is one."""
        more = ((steps or self.steps) - self.steps) * (2 if self.takes_turns else 1)
        estimate = self._costs.get(mix, self._costs[BASELINE]) + more * self.step_seconds
        return self._longer_costs.get((mix, steps or self.steps), estimate)

    def cost_with_baseline(self, mix: Mix, steps: int | None = None) -> float:
        costs = self.cost(BASELINE, steps), self.cost(mix, steps)
        return max(costs) if self.takes_turns else sum(costs)

    def run(self, mix: Mix, rival: Mix = BASELINE) -> Report:
        """One more run of the search. If trials take turns, `rival` gets one too."""
        if pair := self._pair(rival, mix, self.steps):
            self.runs[rival].append(pair[0])
        report = pair[1] if pair else self.fresh(mix, self.steps)
        self.runs.setdefault(mix, []).append(report)
        return report

    def fresh(self, mix: Mix, steps: int, share: float = 1) -> Report:
        """A run by itself, that the search does not keep. Raises Failed or OutOfTime."""
        asked = self._orders(mix, steps, share)
        outcome = self._start(mix, asked, self._limit(mix, steps))
        self._check(mix, outcome, asked)
        self._note_cost(mix, steps, outcome.seconds)
        return outcome.report

    def fresh_with_baseline(self, mix: Mix, steps: int, is_first: bool) -> dict[Mix, Report]:
        """Taking turns if they may, or else one after the other."""
        if pair := self._pair(BASELINE, mix, steps):
            return {BASELINE: pair[0], mix: pair[1]}
        first, second = (mix, BASELINE) if is_first else (BASELINE, mix)
        share = self.cost(first, steps) / self.cost_with_baseline(mix, steps)
        return {first: self.fresh(first, steps, share), second: self.fresh(second, steps)}

    def _orders(self, mix: Mix, steps: int, share: float = 1) -> Orders:
        """Steps beyond the search's may be far longer, as episodes grow, so those have a deadline.

        A trial keeps it at the end of a step. One that hangs does not, and meets its limit.
        """
        if steps == self.steps:
            return self._asked
        seconds = min(share * self.left * _BEFORE_THE_END, _LONGER_FACTOR * self.cost(mix, steps))
        return replace(self._asked, steps=steps, deadline=self._clock() + seconds)

    def _pair(self, rival: Mix, mix: Mix, steps: int) -> list[Report] | None:
        if not self.takes_turns:
            return None
        limit = self._limit(mix, steps, rival)
        asked = replace(self._orders(mix, steps), turn_steps=self._turn_steps)
        self.count += 2
        outcomes = self._runner.side_by_side([list(rival), list(mix)], asked, limit)
        try:
            for each, outcome in zip((rival, mix), outcomes, strict=True):
                self._check(each, outcome, asked)
                outcome.report.pair = self.count
        except Failed as failure:
            if failure.mix not in self.runs:
                raise
            # It has run well before, so the two may have wanted the same port, lock or memory.
            self._turn_steps = 0
            if mix and failure.mix == mix and self.cost_with_baseline(mix, steps) > self.left:
                raise  # with no time to clear it, it must not be kept
            self.say("two runs at once failed, so the rest run one at a time")
            return None
        self._note_cost(mix, steps, sum(outcome.seconds for outcome in outcomes))
        return [outcome.report for outcome in outcomes]

    def _compiles_afresh(self, mix: Mix) -> bool:
        return any(choice.change.compiles for choice in mix) and mix not in self._costs

    def _limit(self, mix: Mix, steps: int, rival: Mix = BASELINE) -> float:
        """The seconds after which a run is stopped. Raises OutOfTime if it does not fit."""
        limit = _HUNG_FACTOR * max(self.cost(mix, steps), self.cost(rival, steps))
        limit += _HUNG_SECONDS
        if self._compiles_afresh(mix):  # which is of use only if there is time for a second run
            limit = self.left - 2 * self.cost(rival)
        if self.cost(mix, steps) > self.left or limit < _HUNG_SECONDS + self.cost(rival):
            raise OutOfTime
        return limit

    def _check(self, mix: Mix, outcome: Outcome, asked: Orders) -> None:
        report = outcome.report
        if outcome.timed_out and self._compiles_afresh(mix):
            raise OutOfTime
        if report.error:
            raise Failed(mix, report.error)
        if asked.deadline is not None and not report.ended and len(report.steps) < self.steps:
            raise OutOfTime
        if not report.steps or (mix and len(report.steps) < self.steps // 2):
            raise Failed(mix, f"the script ended after {counted(len(report.steps), 'step')}")
        if not speed.loop_steps([report, *self.runs[BASELINE]]):
            raise Failed(mix, "it compiles again in every step of a trial")

    def _note_cost(self, mix: Mix, steps: int, seconds: float) -> None:
        if self._compiles_afresh(mix):  # the next run takes it from the cache
            seconds = min(seconds, 2 * self.cost(BASELINE) + _HUNG_SECONDS)
        if steps == self.steps:
            self._costs[mix] = seconds
        else:
            self._longer_costs[mix, steps] = seconds

    def compare(self, before: Mix, after: Mix) -> speed.Speedup:
        others = (runs for mix, runs in self.runs.items() if mix not in (before, after))
        return speed.compare(self.runs[before], self.runs[after], others)

    def judge(self, mix: Mix, report: Report, longer: Report | None = None) -> numerics.Agreement:
        """Over the search's steps. Beyond them, only NaN counts, against the `longer` baseline."""
        if longer and (objection := numerics.not_finite(longer, report)):
            return numerics.Agreement(None, None, objection=objection)
        if self.does_other_work(report, longer):
            return numerics.Agreement(None, None, objection=_OTHER_WORK)
        changes = [choice.change for choice in mix]
        allowed = max((change.numerics for change in changes), key=CLASSES.index)
        moves_random = any(change.moves_random for change in changes)
        return numerics.judge(self.runs[BASELINE], report, allowed, moves_random, self._disturb)

    def does_other_work(self, report: Report, longer: Report | None = None) -> bool:
        """Not if the baseline's own runs do, since that counts as noise."""
        baselines = self.runs[BASELINE]
        is_repeatable = len({tuple(step.calls for step in run.steps) for run in baselines}) == 1
        return is_repeatable and not speed.like_steps([longer or baselines[0], report])

    def _disturb(self, disturbance: float | str) -> Report | None:
        if disturbance not in self._disturbed:
            if self.cost(BASELINE) > self.left + self.reserve:
                raise OutOfTime
            self.say("disturbing the baseline, to see how far its own results move")
            limit = _HUNG_FACTOR * self.cost(BASELINE) + _HUNG_SECONDS
            report = self._start(
                BASELINE, replace(self._asked, disturbance=disturbance), limit
            ).report
            self._disturbed[disturbance] = report if report.steps else None
        return self._disturbed[disturbance]

    def _start(self, mix: Mix, asked: Orders, limit: float) -> Outcome:
        self.count += 1
        return self._runner.trial(list(mix), asked, limit)
