"""Calibration, stopping and verdicts, on a fake machine whose costs and noise are planted."""

import math
import random
from itertools import pairwise

import pytest

from hotstep.timing.ranking import rank
from hotstep.timing.rounds import Rounds


class Machine:
    description = "a fake clock"

    def __init__(self, jitter=0.0, drift=0.0, seed=0):
        self.now, self.jitter, self.drift = 0.0, jitter, drift
        self.random, self.log = random.Random(seed), []

    def loop(self, cost_ns, first_ns=0):
        pending = [first_ns]

        def loop(calls):
            speed = 1 + self.drift * (math.sin(self.now / 5e7) > 0)
            noise = self.random.lognormvariate(0, self.jitter)
            self.now += calls * cost_ns * speed * noise + (pending.pop() if pending else 0)
            self.log.append(cost_ns)

        return loop

    def time(self, loop, calls, prepare=None):
        start = self.now
        loop(calls)
        return self.now - start

    def run(self, loops, budget_s=3):
        rounds = Rounds(self, clock=lambda: self.now / 1e9, shuffler=self.random)
        return rounds, rounds.run(loops, budget_s)


def test_exact_costs_come_back_and_timing_stops_early():
    machine = Machine()
    loops = {
        "c": machine.loop(3000),
        "a": machine.loop(1000, first_ns=4e8),
        "b": machine.loop(1020),
    }
    _, ranking = machine.run(loops)
    assert [
        (s.name, round(s.median_ns), round(s.ratio, 2), s.verdict) for s in ranking.standings
    ] == [
        ("a", 1000, 1, "fastest"),
        ("b", 1020, 1.02, "tie"),
        ("c", 3000, 3, "slower"),
    ]
    assert ranking.settled
    assert machine.now < 2e9


def test_every_round_has_each_variant_once_in_a_changing_order():
    machine = Machine()
    rounds, _ = machine.run({name: machine.loop(int(name)) for name in ("100", "200", "300")})
    timed = machine.log[-3 * len(rounds) :]
    orders = [tuple(timed[start : start + 3]) for start in range(0, len(timed), 3)]
    assert all(sorted(order) == [100, 200, 300] for order in orders)
    assert len(set(orders)) == 6
    assert any(first == second for first, second in pairwise(orders))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("cost", "verdict"), [(1000, "tie"), (1100, "slower")])
def test_a_machine_that_changes_speed_neither_makes_nor_hides_a_gap(cost, verdict, seed):
    machine = Machine(jitter=0.05, drift=0.6, seed=seed)
    _, ranking = machine.run({"a": machine.loop(1000), "b": machine.loop(cost)})
    second = ranking.standings[1]
    assert second.verdict == verdict
    assert second.ratio == pytest.approx(cost / 1000, abs=0.04)
    assert second.low_ns <= second.median_ns <= second.high_ns


def test_the_budget_ends_what_will_not_settle():
    machine = Machine(jitter=0.7)
    _, ranking = machine.run({"a": machine.loop(1e6), "b": machine.loop(1e6)}, budget_s=0.3)
    assert not ranking.settled
    assert 0.3e9 < machine.now < 0.5e9


def test_variants_slower_than_the_budget_get_three_rounds():
    machine = Machine()
    rounds, ranking = machine.run({"a": machine.loop(5e9), "b": machine.loop(9e9)})
    assert len(rounds) == 3
    assert ranking.standings[1].verdict == "slower"


def test_a_few_overlapping_timings_are_a_tie():
    assert rank({"a": [100, 150, 110], "b": [140, 160, 125]}).standings[1].verdict == "tie"


def test_the_interval_holds_the_true_median():
    noise = random.Random(0)
    samples = ([1000 * noise.lognormvariate(0, 0.3) for _ in range(40)] for _ in range(300))
    standings = [rank({"a": sample}).standings[0] for sample in samples]
    assert sum(s.low_ns <= 1000 <= s.high_ns for s in standings) >= 294
