"""Verdicts, on simulated runs whose speed, jitter and slowdowns are planted."""

import json
from dataclasses import replace

import numpy as np
import pytest

from hotstep.api.result import Profile
from hotstep.cli import main
from hotstep.model.steps import Steps
from hotstep.views.diff import diff
from hotstep.views.diff.noise import _student
from tests.trees import tree

STEPS = 32
COSTS = {"huge": 3e6, "tenth": 1e6, "tiny": 2e4} | {f"row{n}": 5e5 for n in range(12)}


def run(seed, speed=1.0, scale=None, costs=COSTS, fixed=(), calls=None, extra=None):
    """Rows stray by 1.5% between runs and 3% between steps, and are now and then interrupted."""
    chance = np.random.default_rng(seed)
    columns = []
    for name, cost in costs.items():
        column = np.full(STEPS, cost * (scale or {}).get(name, 1))
        if name not in fixed:
            column *= speed * chance.lognormal(0, 0.015) * chance.lognormal(0, 0.03, STEPS)
            column += 4e6 * (chance.random(STEPS) < column / 4e7)
        columns.append(column + (extra or {}).get(name, 0))
    samples = np.array(columns).T.round()
    counts = [(calls or {}).get(name, 1) * STEPS for name in costs]
    drawn = "\n".join(
        f"op {name} self={ns} steady={ns} calls={count} steady_calls={count}"
        for name, ns, count in zip(costs, samples.sum(axis=0), counts, strict=True)
    )
    steps = Steps.of(wall_ns=samples.sum(axis=1), warmup=np.zeros(STEPS))
    profile = tree(drawn, steps=steps, recorded_steps=STEPS, steady_steps=STEPS)
    return replace(profile, step_samples=np.pad(samples, ((0, 0), (2, 0))).astype(np.float32))


def changed(table):
    return {row["name"]: row["verdict"] for row in table.rows if row["verdict"] != "same"}


def five(first_seed, speed=1.0, **options):
    speeds = speed * np.array([1, 1.04, 0.97, 1.02, 0.99])
    return [run(first_seed + n, each, **options) for n, each in enumerate(speeds)]


@pytest.mark.parametrize("speed", [0.65, 0.9, 1, 1.25, 1.6])
def test_a_slower_machine_is_one_shift_and_no_verdict(speed):
    table = diff([run(1)], [run(2, speed)])
    overall = table.beside["overall"]
    assert changed(table) == {}
    assert overall["shared_shift_percent"] == pytest.approx(100 * (speed - 1), abs=4)
    assert (overall["clear_percent"], overall["verdict"] in ("same", "unknown")) == (0, True)


@pytest.mark.parametrize("speed", [0.7, 1, 1.5])
def test_a_rows_own_change_is_found_under_any_shift_and_leads(speed):
    slow, usual = [run(2, speed, {"tenth": 1.2})], [run(1)]
    table = diff(usual, slow)
    assert changed(table) == {"tenth": "slower"}
    assert table.rows[0]["name"] == "tenth"
    assert table.rows[0]["own_change_ns"] == pytest.approx(2e5, rel=0.3)
    assert changed(diff(slow, usual)) == {"tenth": "faster"}


def test_a_row_too_small_to_matter_is_the_same():
    assert changed(diff([run(1)], [run(2, scale={"tiny": 2.3})])) == {}


def test_a_row_that_is_most_of_the_step_is_not_taken_for_the_machine():
    costs = COSTS | {"huge": 2e8}
    table = diff([run(1, costs=costs)], [run(2, costs=costs, scale={"huge": 1.3})])
    assert changed(table) == {"huge": "slower"}


def test_a_sleep_is_not_faster_because_the_machine_is_slower():
    assert changed(diff([run(1, fixed=["huge"])], [run(2, 1.4, fixed=["huge"])])) == {}


def test_time_that_follows_a_count_needs_less_evidence():
    after = run(2, scale={"huge": 1.1}, calls={"huge": 11})
    assert changed(diff([run(1, calls={"huge": 10})], [after])) == {"huge": "slower"}


def test_a_great_cost_in_a_few_steps_is_found():
    checkpoints = np.where(np.arange(STEPS) % 8 == 0, 5e7, 0)
    assert changed(diff([run(1)], [run(2, extra={"tiny": checkpoints})])) == {"tiny": "slower"}


def test_work_at_each_epoch_is_found_though_no_sampled_step_has_it():
    def with_restarts(seed, each_ns):
        profile = run(seed, costs=COSTS | {"start": 0.0, "stop": 0.0})
        nodes = profile.nodes
        for column in (nodes.self_ns, nodes.steady_self_ns, nodes.cumulative_ns):
            column[-2:] = 4 * each_ns
        nodes.calls[-2:] = nodes.steady_calls[-2:] = 4
        return [profile]

    slow = with_restarts(1, 3e7)
    assert changed(diff(slow, with_restarts(2, 1e5))) == {"start": "faster", "stop": "faster"}
    assert changed(diff(slow, with_restarts(2, 4e7))) == {}


def test_a_row_that_is_interrupted_in_every_step_is_the_same():
    def parts(interrupted):
        samples = np.full((STEPS, 20), 2e5)
        samples[np.arange(STEPS), np.arange(STEPS) % 16] += 4e6 * interrupted
        names = [f"long @{line}" for line in range(16)] + list("abcd")
        drawn = "\n".join(
            f"op {name} self={ns} steady={ns} steady_calls={STEPS}"
            for name, ns in zip(names, samples.sum(axis=0), strict=True)
        )
        samples = np.pad(samples, ((0, 0), (2, 0))).astype(np.float32)
        return tree(drawn, steps=STEPS, steady_steps=STEPS, step_samples=samples)

    busy = parts(True)
    busy.step_samples[::4, -4:] += 4e6
    assert changed(diff([parts(False)], [busy])) == {}


def test_another_estimate_of_the_overhead_is_no_change():
    before = run(1)
    taken = np.zeros(len(before.nodes))
    taken[2] = 1e6 * STEPS
    nodes = replace(
        before.nodes,
        overhead_ns=taken,
        self_ns=before.nodes.self_ns - taken,
        steady_self_ns=before.nodes.steady_self_ns - taken,
    )
    after = replace(before, nodes=nodes, step_samples=before.step_samples - taken / STEPS)
    assert changed(diff([before], [after])) == {}


def test_repeats_resolve_a_smaller_change():
    assert changed(diff(five(0), five(10))) == {}
    assert changed(diff(five(0), five(10, scale={"tenth": 1.1}))) == {"tenth": "slower"}


def test_with_repeats_a_slowdown_of_everything_is_a_verdict():
    table = diff(five(0, fixed=["tenth"]), five(10, 1.3, fixed=["tenth"]))
    assert changed(table) == {}
    assert table.beside["overall"]["verdict"] == "slower"
    assert table.beside["overall"]["clear_percent"] == pytest.approx(27, abs=6)


def test_repeats_give_verdicts_to_profiles_without_steps():
    def runs(ns):
        drawn = "f a.py:1 self={}\ng a.py:2 self={}\nh a.py:3 self=900\ni a.py:4 self=800"
        return [tree(drawn.format(ns + jitter, 1000 - jitter)) for jitter in (-10, 0, 10)]

    assert changed(diff(runs(1000), runs(1500))) == {"f": "slower"}


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 63.66), (2, 9.925), (8, 3.355), (30, 2.750)])
def test_students_t_agrees_with_the_tables(degrees, tabled):
    assert _student(2.576, degrees) == pytest.approx(tabled, rel=0.03)


@pytest.mark.parametrize(
    ("after", "percent", "status"),
    [
        ([run(2, scale={"huge": 1.5})], "10", 1),
        ([run(2, scale={"huge": 1.5})], "20", 0),
        ([run(2, scale={"huge": 0.5})], "0", 0),
        ([run(2, costs=COSTS | {"new": 2e6})], "10", 1),
        ([run(2, 1.3)], "10", 0),
        (five(10, 1.3), "10", 1),
        (five(10), "0", 0),
    ],
)
def test_fail_above_needs_a_regression_clear_of_noise(tmp_path, capsys, after, percent, status):
    for name, profiles in {"before": five(0)[: len(after)], "after": after}.items():
        (tmp_path / name).mkdir()
        for number, profile in enumerate(profiles):
            Profile(profile).save(tmp_path / name / f"{number}.hotstep")
    sides = [str(tmp_path / "before"), str(tmp_path / "after")]
    assert main(["diff", *sides, "--fail-above", percent, "--format", "json"]) == status
    output = capsys.readouterr()
    assert json.loads(output.out)["overall"]["after_repeats"] == len(after)
    assert ("which is above" in output.err) == bool(status)
