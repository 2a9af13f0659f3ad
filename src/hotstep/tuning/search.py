"""Tries changes alone, then together, and confirms the best set in fresh runs.

The state is a whole answer at every moment, so an interrupted search loses nothing that it proved.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hotstep.model.tunable import CHANGES_FOR
from hotstep.tuning import speed
from hotstep.tuning.changes.change import Change
from hotstep.tuning.evidence import Evidence
from hotstep.tuning.launcher import Choice
from hotstep.tuning.numerics import Agreement
from hotstep.tuning.speed import Speedup
from hotstep.tuning.trial.orders import Report
from hotstep.tuning.trials import BASELINE, Failed, Mix, OutOfTime, Trials

KEPT, NO_GAIN, CHANGES_RESULTS, FAILED, NOT_TRIED = VERDICTS = (
    "kept",
    "no-gain",
    "changes-results",
    "failed",
    "not-tried",
)
_LEAST_PROMISE = 0.02
_WORTH_KEEPING, _WORTH_COMPILING = 1.02, 1.05
_PLAIN_GAIN = 1.15  # one run that is surely this much faster needs no second
_MOST_RUNS, _MOST_PAIRS = 4, 5  # of a set in the search, and in the confirmation
_PRECISE = 1.15  # high over low, at which the confirmation stops
_LONGER = 3  # times the search's steps, in the confirmation


@dataclass
class Attempt:
    """What is known of one change."""

    change: Change
    verdict: str = NOT_TRIED
    reason: str = ""
    promise: float = 0
    choices: list[Choice] = field(default_factory=list)  # still worth trying, the best first
    choice: Choice | None = None  # that the verdict is of
    speedup: Speedup | None = None
    alone: Speedup | None = None
    agreement: Agreement | None = None  # of the choice together with `base`
    agreements_alone: dict[Choice, Agreement] = field(default_factory=dict)
    base: Mix = BASELINE  # that `speedup` is over


@dataclass(frozen=True)
class Proof:
    speedup: Speedup
    agreement: Agreement
    before: list[Report]
    after: list[Report]
    is_confirmed: bool


class Search:
    def __init__(self, trials: Trials, attempts: Sequence[Attempt]) -> None:
        self._trials, self.attempts = trials, attempts
        self.evidence: Evidence | None = None
        self.kept: list[Attempt] = []  # in the order in which they were added
        self.proof: Proof | None = None

    @property
    def best(self) -> Mix:
        return frozenset(attempt.choice for attempt in self.kept if attempt.choice)

    def run(self, wanted: Collection[Attempt], insist: bool) -> None:
        """With `insist`, even the changes that the profile gives little hope are tried."""
        trials = self._trials
        self.evidence = trials.gather_evidence()
        hopeful = [attempt for attempt in wanted if self._plan(attempt, self.evidence, insist)]
        hopeful.sort(key=lambda attempt: -attempt.promise)
        quick = [attempt for attempt in hopeful if not attempt.change.compiles]
        trials.reserve = min(4 * trials.cost(BASELINE), trials.left / 3)
        with suppress(OutOfTime):
            self._try_alone(quick)
        quick.sort(key=lambda attempt: -attempt.alone.ratio if attempt.alone else 0)
        quick.sort(key=lambda attempt: bool(attempt.change.builds_on))
        for attempt in [*quick, *(attempt for attempt in hopeful if attempt.change.compiles)]:
            with suppress(OutOfTime):
                self._try_with_the_best(attempt)
        trials.reserve = 0
        with suppress(OutOfTime):
            while self.kept and not self._confirm():
                pass

    def _plan(self, attempt: Attempt, evidence: Evidence, insist: bool) -> bool:
        change, order = attempt.change, self.attempts.index(attempt)
        plan = change.plan(evidence)
        if isinstance(plan, str):
            attempt.reason = plan
            return False
        found = (f for f in evidence.findings if change.name in CHANGES_FOR.get(f["kind"], ()))
        savings = (max((f.get("saving_percent") or 0) / 100, _LEAST_PROMISE) for f in found)
        attempt.promise = max([plan.promise, *savings])
        if attempt.promise < _LEAST_PROMISE and not insist:
            attempt.reason = f"it has little to gain: {plan.evidence}"
            return False
        attempt.choices = [Choice(change, option, order) for option in plan.options]
        attempt.choice, attempt.reason = attempt.choices[0], "the search ended before its turn"
        return True

    def _try_alone(self, attempts: list[Attempt]) -> None:
        trials, since_baseline = self._trials, 1
        for attempt in attempts:
            waiting, attempt.choices = attempt.choices, []
            for choice in waiting:
                if choice.option.is_fallback and attempt.choices:
                    continue
                # Two baselines come before the first verdict, which needs to know how they differ.
                if len(trials.runs[BASELINE]) < 2 or since_baseline > 3:
                    self._run_again(BASELINE)
                    since_baseline = 0
                since_baseline += 1
                if agreement := self._first_run(attempt, choice, BASELINE):
                    attempt.choices.append(choice)
                    attempt.agreements_alone[choice] = agreement
                    found = trials.compare(BASELINE, frozenset([choice]))
                    if not attempt.alone or found.ratio > attempt.alone.ratio:
                        attempt.alone = found
                        self._note(attempt, choice, BASELINE, found, agreement)
                    if not self.kept and found.low > _PLAIN_GAIN:
                        self._keep(attempt)  # for now, in case of Ctrl-C
            attempt.choices.sort(key=lambda c: -trials.compare(BASELINE, frozenset([c])).ratio)

    def _try_with_the_best(self, attempt: Attempt) -> None:
        trials, change = self._trials, attempt.change
        if not attempt.choices or (attempt in self.kept and len(attempt.choices) == 1):
            return
        if not attempt.alone and not change.compiles:  # the budget ended first
            return
        choices = attempt.choices
        if attempt.alone:
            # Changes interact, but one that surely slows the script alone is given up, and so is
            # an option that another surely beats.
            first = frozenset(choices[:1])
            choices = [c for c in choices if trials.compare(first, frozenset([c])).high > 1]
            has_base = any(kept.change.name == change.builds_on for kept in self.kept)
            if attempt.alone.high < _WORTH_KEEPING and not has_base:
                return
        for choice in choices:
            if choice not in self.best:
                self._challenge(attempt, choice)

    def _challenge(self, attempt: Attempt, choice: Choice) -> None:
        """Runs the best set with and without a choice in turn, until the difference is clear."""
        trials, best = self._trials, self.best
        base = frozenset(c for c in best if c.change is not attempt.change)
        mix, least = base | {choice}, _WORTH_COMPILING if choice.change.compiles else _WORTH_KEEPING
        if len(trials.runs[BASELINE]) < 2:
            self._run_again(BASELINE)
        if mix in trials.runs:
            agreement: Agreement | None = trials.judge(mix, trials.runs[mix][0])
        else:
            agreement = self._first_run(attempt, choice, base)
        while agreement:
            found, runs = trials.compare(best, mix), len(trials.runs[mix])
            if attempt not in self.kept:
                self._note(attempt, choice, best, found, agreement)
            is_sure = found.low > (_PLAIN_GAIN if runs < 2 else 1) and found.ratio > least
            if is_sure:
                if base in trials.runs:
                    self._note(attempt, choice, base, trials.compare(base, mix), agreement)
                attempt.choice, attempt.agreement = choice, agreement
                return self._keep(attempt)
            # Give up once even the runs that are left could hardly make it clear.
            reachable = found.ratio / (found.high / found.ratio) ** (0.4 if runs > 1 else -0.2)
            if runs >= _MOST_RUNS or found.high < least or reachable < 1 or found.ratio < 0.99:
                return None
            try:
                if len(trials.runs[best]) <= runs + 1:
                    self._run_again(best)
                trials.run(mix)
                self._say(mix, trials.compare(BASELINE, mix))
            except Failed as failure:
                return self._reject(attempt, choice, FAILED, str(failure))
        return None

    def _first_run(self, attempt: Attempt, choice: Choice, base: Mix) -> Agreement | None:
        """None if the choice fails or changes the results."""
        trials, mix = self._trials, base | {choice}
        if choice.change.compiles:
            trials.say(f"compiling, for up to {max(trials.left, 0):.0f} s")
            attempt.reason = "compiling did not finish within the budget"
        try:
            agreement = trials.judge(mix, trials.run(mix))
        except Failed as failure:
            self._reject(attempt, choice, FAILED, str(failure) + _beside(base))
            return None
        if agreement.objection:
            self._reject(attempt, choice, CHANGES_RESULTS, agreement.objection + _beside(base))
            if attempt.verdict == CHANGES_RESULTS:
                attempt.agreement, attempt.speedup = agreement, trials.compare(BASELINE, mix)
            return None
        self._say(mix, trials.compare(BASELINE, mix))
        return agreement

    def _run_again(self, mix: Mix) -> None:
        with suppress(Failed):  # it has run before, and those runs stand
            self._trials.run(mix)

    def _note(
        self, attempt: Attempt, choice: Choice, base: Mix, found: Speedup, agreement: Agreement
    ) -> None:
        attempt.choice, attempt.base, attempt.speedup = choice, base, found
        attempt.agreement = agreement
        if attempt in self.kept:
            return self._keep(attempt)
        attempt.verdict = NO_GAIN
        attempt.reason = "it is slower" if found.high < 1 else "no gain is clear of the noise"
        attempt.reason += _beside(base)

    def _keep(self, attempt: Attempt) -> None:
        attempt.verdict, attempt.reason = KEPT, ""
        if attempt not in self.kept:
            self.kept.append(attempt)
        self._prove_from_the_search()

    def _prove_from_the_search(self) -> None:
        trials, best = self._trials, self.best
        self.proof = None
        if self.kept and best in trials.runs and (agreement := self.kept[-1].agreement):
            runs = trials.runs[BASELINE], trials.runs[best]
            self.proof = Proof(trials.compare(BASELINE, best), agreement, *runs, False)

    def _reject(self, attempt: Attempt, choice: Choice, verdict: str, reason: str) -> None:
        self._trials.say(f"{attempt.change.name}: {verdict}: {reason}")
        # Another option of the same change may have done better.
        if attempt not in self.kept and (not attempt.agreement or attempt.choice is choice):
            attempt.verdict, attempt.reason, attempt.choice = verdict, reason, choice

    def _drop_the_last(self, verdict: str, reason: str) -> None:
        attempt = self.kept.pop()
        attempt.verdict, attempt.reason = verdict, reason
        self._trials.say(f"{attempt.change.name}: {verdict}: {reason}")
        self._prove_from_the_search()

    def _confirm(self) -> bool:
        """False if a change had to go, and what is left needs confirming in its turn."""
        trials, best = self._trials, self.best
        steps = trials.steps
        for factor in () if trials.first.ended else range(_LONGER, 1, -1):
            pair = trials.cost(BASELINE, factor * steps) + trials.cost(best, factor * steps)
            if 2.5 * pair < trials.left:
                steps *= factor
                break
        trials.say(f"confirming {names(best)} in fresh runs")
        runs: dict[Mix, list[Report]] = {BASELINE: [], best: []}
        for pairs in range(1, _MOST_PAIRS + 1):
            if trials.cost(BASELINE, steps) + trials.cost(best, steps) > trials.left:
                break
            for mix in (BASELINE, best) if pairs % 2 else (best, BASELINE):
                try:
                    runs[mix].append(trials.fresh(mix, steps))
                except Failed as failure:
                    if mix == BASELINE:  # it cannot run for that long
                        return True
                    self._drop_the_last(FAILED, f"{failure}, in a longer run")
                    return False
            agreement = trials.judge(best, runs[best][-1], runs[BASELINE][-1])
            if agreement.objection:
                self._drop_the_last(CHANGES_RESULTS, agreement.objection)
                return False
            found = speed.compare(runs[BASELINE], runs[best], trials.runs.values())
            self._say(best, found)
            if pairs == 1 and self.proof and found.low <= 1:
                continue  # one pair can confirm a gain, but is too little to refute it
            self.proof = Proof(found, agreement, runs[BASELINE], runs[best], True)
            is_sure = found.low > 1 and found.high / found.low < _PRECISE
            if pairs > 1 and (is_sure or found.ratio < _WORTH_KEEPING):
                break
        self.withdraw_if_refuted()
        return True

    def withdraw_if_refuted(self) -> None:
        """Keeps nothing if the fresh runs did not show the gain that the search saw."""
        proof = self.proof
        if proof and (proof.speedup.low <= 1 or proof.speedup.ratio < _WORTH_KEEPING):
            while self.kept:
                self._drop_the_last(NO_GAIN, "fresh runs did not confirm its gain")

    def _say(self, mix: Mix, found: Speedup) -> None:
        self._trials.say(f"{names(mix)}: {found.ratio:.2f}×")


def names(mix: Mix) -> str:
    return " + ".join(choice.change.name for choice in sorted(mix, key=lambda c: c.order))


def _beside(base: Mix) -> str:
    return f", beside {names(base)}" if base else ""
