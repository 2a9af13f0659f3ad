"""Tries changes alone, then together, and confirms the best set in fresh runs.

The state is a whole answer at every moment, so an interrupted search loses nothing that it proved.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from hotstep.model.tunable import CHANGES_FOR
from hotstep.tuning import speed
from hotstep.tuning.changes.change import IDENTICAL, Change
from hotstep.tuning.evidence import Evidence
from hotstep.tuning.launcher import Choice
from hotstep.tuning.numerics import Agreement
from hotstep.tuning.speed import Speedup
from hotstep.tuning.trial.orders import Report
from hotstep.tuning.trials import BASELINE, Failed, Mix, OutOfTime, Trials, names

KEPT, NO_GAIN, CHANGES_RESULTS, FAILED, NOT_TRIED = VERDICTS = (
    "kept",
    "no-gain",
    "changes-results",
    "failed",
    "not-tried",
)
CLEAR = "its gain is clear of the noise"
_LEAST_PROMISE = 0.02
_WORTH_KEEPING, _WORTH_MORE = 1.02, 1.05  # the second for compiling, or for several at once
_PLAIN_GAIN = 1.15  # one run that is surely this much faster needs no second
_SURELY = 1.01  # what the whole must gain at the low end of its interval
_NOT_TO_MISS = 1.08
_MOST_RUNS, _MOST_PAIRS = 6, 8  # of a set in the search, and in the confirmation
_PRECISE = 1.15  # high over low, at which the confirmation stops
_LONGER = 3  # times the search's steps, in the confirmation


@dataclass(eq=False)
class Attempt:
    """What is known of one change."""

    change: Change
    verdict: str = NOT_TRIED
    reason: str = ""
    applies: bool = True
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
        trials.reserve = min(2 * trials.cost_with_baseline(BASELINE), trials.left / 3)
        with suppress(OutOfTime):
            self._try_alone(quick)
        quick.sort(key=lambda attempt: -attempt.alone.ratio if attempt.alone else 0)
        quick.sort(key=lambda attempt: bool(attempt.change.builds_on))
        slow = [attempt for attempt in hopeful if attempt.change.compiles]
        turns = [
            *(partial(self._try_with_the_best, attempt, False) for attempt in quick),
            partial(self._try_the_unclear_together, quick),
            *(partial(self._try_with_the_best, attempt, False) for attempt in slow),
            *(partial(self._try_with_the_best, attempt, True) for attempt in [*quick, *slow]),
            partial(self._try_the_unclear_together, quick),
        ]
        for turn in turns:
            with suppress(OutOfTime):
                turn()
        trials.reserve = 0
        with suppress(OutOfTime):  # with nothing to confirm, that time is the search's
            for attempt in () if self.kept else quick:
                self._try_with_the_best(attempt, True)
        with suppress(OutOfTime):
            while self.kept and not self._confirm():
                pass

    def _plan(self, attempt: Attempt, evidence: Evidence, insist: bool) -> bool:
        change, order = attempt.change, self.attempts.index(attempt)
        plan = change.plan(evidence)
        if isinstance(plan, str):
            attempt.reason, attempt.applies = plan, False
            return False
        if change.numerics != IDENTICAL and not any(s.values for s in self._trials.first.steps):
            attempt.reason = "no loss or output was seen, so its results could not be checked"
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
            if self.kept and trials.left < 3 * len(attempts) * trials.cost(BASELINE):
                return  # time is short, so the rest are tried only on top of the best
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
                    attempt.agreements_alone[choice] = agreement
                    attempt.choices.append(choice)
                    self._rank_alone(attempts)

    def _rank_alone(self, attempts: list[Attempt]) -> None:
        """Keeps the one that gains most, if that is plain already."""

        def gain(choice: Choice) -> Speedup:
            return self._trials.compare(BASELINE, frozenset([choice]))

        tried = [attempt for attempt in attempts if attempt.agreements_alone]
        for attempt in tried:
            attempt.choices.sort(key=lambda choice: -gain(choice).ratio)
            choice = attempt.choices[0]
            attempt.alone = gain(choice)
            self._note(attempt, choice, BASELINE, attempt.agreements_alone[choice])
        self.kept, self.proof = [], None
        leader = max(tried, key=lambda attempt: gain(attempt.choices[0]).ratio)
        if gain(choice := leader.choices[0]).low > _PLAIN_GAIN:
            self._keep(leader, choice, BASELINE, leader.agreements_alone[choice])

    def _try_with_the_best(self, attempt: Attempt, is_patient: bool) -> None:
        trials, choices = self._trials, attempt.choices
        if not choices:
            return
        if attempt.choice and attempt.speedup and is_patient:
            # The noise is better known by now. Could it still hide a gain that matters?
            hope = trials.compare(attempt.base, attempt.base | {attempt.choice}).high
            if attempt in self.kept or attempt.verdict != NO_GAIN or hope < _NOT_TO_MISS:
                return
        elif is_patient:
            return
        if attempt.alone:
            # Changes interact, but one that surely slows the script alone is given up, and so is
            # an option that another surely beats.
            first = frozenset(choices[:1])
            rivals = (c for c in choices[1:] if trials.compare(first, frozenset([c])).high > 1)
            choices = [choices[0], *rivals]
            has_base = any(kept.change.name == attempt.change.builds_on for kept in self.kept)
            if trials.compare(BASELINE, first).high < 1 and not has_base:
                return
        for choice in choices:
            is_spare = choice.option.is_fallback and choice is not choices[0] and attempt.agreement
            if choice not in self.best and not is_spare:
                self._challenge(attempt, choice, is_patient)

    def _challenge(self, attempt: Attempt, choice: Choice, is_patient: bool) -> None:
        trials = self._trials
        base = frozenset(c for c in self.best if c.change is not attempt.change)
        mix = base | {choice}
        if len(trials.runs[BASELINE]) < 2:
            self._run_again(BASELINE)
        if mix in trials.runs:
            agreement: Agreement | None = trials.judge(mix, trials.runs[mix][0])
        else:
            agreement = self._first_run(attempt, choice, base)
        if not agreement or agreement.objection:
            return
        least = _WORTH_MORE if choice.change.compiles else _WORTH_KEEPING
        try:
            if self._beats_the_best(mix, least, is_patient):
                self._keep(attempt, choice, base, agreement)
        except Failed as failure:
            self._reject(attempt, choice, FAILED, str(failure))
        finally:
            if attempt not in self.kept and attempt.verdict != FAILED:
                self._note(attempt, choice, base, agreement)

    def _try_the_unclear_together(self, attempts: list[Attempt]) -> None:
        """Gains that are each lost in the noise may stand out as one."""
        trials, best = self._trials, self.best
        unclear = {
            attempt: attempt.choice
            for attempt in attempts
            if attempt.verdict == NO_GAIN and attempt.choice and attempt.speedup
            if attempt.speedup.ratio > _WORTH_KEEPING
        }
        mix = best | set(unclear.values())
        if len(unclear) < 2 or mix in trials.runs:
            return
        with suppress(Failed):
            agreement = trials.judge(mix, trials.run(mix, best))
            self._say(mix, trials.compare(BASELINE, mix))
            if not agreement.objection and self._beats_the_best(mix, _WORTH_MORE, True):
                for attempt in unclear:
                    attempt.verdict, attempt.agreement = KEPT, agreement
                    attempt.reason = f"its gain is clear only as part of {names(mix - best)}"
                self.kept += unclear
                self._prove_from_the_search()

    def _beats_the_best(self, mix: Mix, least: float, is_patient: bool) -> bool:
        """Runs the two sets in turn, until the difference is clear or there is little hope."""
        trials, best = self._trials, self.best
        while True:
            found, runs = trials.compare(best, mix), len(trials.runs[mix])
            if found.low > (_PLAIN_GAIN if runs < 2 else 1) and found.ratio > least:
                return True
            is_hopeful = found.high > _NOT_TO_MISS if is_patient else found.ratio > least
            if not is_hopeful or runs >= (_MOST_RUNS if is_patient else _MOST_RUNS // 2):
                return False
            try:
                if len(trials.runs[best]) <= runs + 1 and not trials.takes_turns:
                    self._run_again(best)
                trials.run(mix, best)
            except OutOfTime:
                # The time that is left confirms a set either way, so let it be the likelier one.
                found = trials.compare(best, mix)
                if self.kept and trials.reserve and found.low > 1 and found.ratio > least:
                    return True
                raise
            self._say(mix, trials.compare(BASELINE, mix))

    def _first_run(self, attempt: Attempt, choice: Choice, base: Mix) -> Agreement | None:
        """None if the choice fails or changes the results."""
        trials, mix = self._trials, base | {choice}
        if choice.change.compiles:
            trials.say(f"compiling, for up to {max(trials.left, 0):.0f} s")
            attempt.reason = "compiling did not finish within the budget"
        try:
            agreement = trials.judge(mix, trials.run(mix, self.best if base else BASELINE))
        except Failed as failure:
            self._reject(attempt, choice, FAILED, str(failure) + _beside(base))
            return None
        if agreement.objection:
            self._reject(attempt, choice, CHANGES_RESULTS, agreement.objection + _beside(base))
            if attempt.verdict == CHANGES_RESULTS:
                attempt.agreement, attempt.speedup = agreement, None
                if not trials.does_other_work(trials.runs[mix][-1]):
                    attempt.speedup = trials.compare(BASELINE, mix)
            return None
        self._say(mix, trials.compare(BASELINE, mix))
        return agreement

    def _run_again(self, mix: Mix) -> None:
        with suppress(Failed):  # it has run before, and those runs stand
            self._trials.run(mix)

    def _note(self, attempt: Attempt, choice: Choice, base: Mix, agreement: Agreement) -> None:
        attempt.choice, attempt.base, attempt.agreement = choice, base, agreement
        if base in self._trials.runs:  # not if an option has changed beneath later changes
            attempt.speedup = self._trials.compare(base, base | {choice})
        attempt.verdict, attempt.reason = NO_GAIN, _why_not(attempt.speedup) + _beside(base)

    def _keep(self, attempt: Attempt, choice: Choice, base: Mix, agreement: Agreement) -> None:
        self._note(attempt, choice, base, agreement)
        attempt.verdict, attempt.reason = KEPT, CLEAR
        self.kept = [*(other for other in self.kept if other is not attempt), attempt]
        self._prove_from_the_search()

    def _prove_from_the_search(self) -> None:
        trials, best = self._trials, self.best
        self.proof = None
        while self.kept and best not in trials.runs:  # what is left of a set never ran as one
            attempt = self.kept.pop()
            attempt.verdict, attempt.reason = (
                NO_GAIN,
                "it was proved only beside a change that went",
            )
            best = self.best
        if self.kept and (agreement := self.kept[-1].agreement):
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
        trials, best, searched = self._trials, self.best, self.proof
        if not searched or trials.cost_with_baseline(best) > trials.left:
            return True
        steps = trials.steps
        for factor in () if trials.first.ended else range(_LONGER, 1, -1):
            if 2.5 * trials.cost_with_baseline(best, factor * steps) < trials.left:
                steps *= factor
                break
        trials.say(f"confirming {names(best)} in fresh runs")
        runs: dict[Mix, list[Report]] = {BASELINE: [], best: []}
        for pairs in range(1, _MOST_PAIRS + 1):
            if trials.cost_with_baseline(best, steps) > trials.left:
                break
            try:
                for mix, report in trials.fresh_with_baseline(best, steps, pairs % 2 == 0).items():
                    runs[mix].append(report)
            except Failed as failure:
                if failure.mix == BASELINE:  # it cannot run for that long
                    return True
                self._drop_the_last(FAILED, f"{failure}, in a longer run")
                return False
            agreement = trials.judge(best, runs[best][-1], runs[BASELINE][-1])
            if agreement.objection:
                self._drop_the_last(CHANGES_RESULTS, agreement.objection)
                return False
            found = speed.compare(runs[BASELINE], runs[best], trials.runs.values())
            self._say(best, found)
            is_narrow = found.high / found.low < _PRECISE or pairs > _MOST_PAIRS // 2
            is_precise = found.low > _SURELY and is_narrow
            is_refuted = found.ratio < _WORTH_KEEPING and (pairs > 2 or found.high < _NOT_TO_MISS)
            # One pair can take the search's luck away, but what it adds may be its own.
            is_lucky = pairs == 1 and found.ratio > _WORTH_MORE * searched.speedup.ratio
            is_unsure = found.low <= _SURELY and pairs < 3 and found.ratio > searched.speedup.low
            if is_lucky and searched.speedup.low > _SURELY:
                self.proof = searched
            elif is_lucky or is_unsure:
                # Too few to stand alone if the budget ends here, so they join the search's runs.
                before, after = searched.before + runs[BASELINE], searched.after + runs[best]
                others = (like for mix, like in trials.runs.items() if mix not in runs)
                self.proof = Proof(
                    speed.compare(before, after, others), agreement, before, after, False
                )
            else:
                self.proof = Proof(found, agreement, runs[BASELINE], runs[best], True)
            if pairs > 1 and (is_precise or is_refuted):
                break
        self.withdraw_if_refuted()
        return True

    def withdraw_if_refuted(self) -> None:
        """Keeps nothing if the fresh runs did not show the gain that the search saw."""
        proof = self.proof
        if proof and (proof.speedup.low <= _SURELY or proof.speedup.ratio < _WORTH_KEEPING):
            while self.kept:
                self._drop_the_last(NO_GAIN, "fresh runs did not confirm its gain")

    def _say(self, mix: Mix, found: Speedup) -> None:
        self._trials.say(f"{names(mix)}: {found.ratio:.2f}×")


def _why_not(found: Speedup | None) -> str:
    if found and found.high < 1:
        return "it is slower"
    if found and found.low > 1 and found.ratio > _WORTH_MORE:
        return "it looks faster, but ran too seldom to prove it within the budget"
    return "no gain is clear of the noise"


def _beside(base: Mix) -> str:
    return f", beside {names(base)}" if base else ""
