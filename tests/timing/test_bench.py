import json
import random
import time

import numpy as np
import pytest
import torch

import hotstep
from hotstep.cli import main

SQUARES = ["torch.square(a)", "a * a", "a ** 2"]


def bench(variants, **options):
    table = hotstep.bench(variants, **{"budget": 0.02, **options})
    return {row["name"]: row for row in table.rows}, " ".join(table.notes)


def test_three_squares_are_ranked_and_square_is_seen_to_call_pow(capsys):
    setup = "import torch; a = torch.randn(64); print('noise')"
    assert main(["bench", "-s", setup, *SQUARES, "--budget", "0.2", "--format", "json"]) == 0
    output = json.loads(capsys.readouterr().out)
    rows = {row["name"]: row for row in output["rows"]}
    medians = [row["median_ns"] for row in output["rows"]]
    assert medians == sorted(medians)
    assert (output["rows"][0]["verdict"], output["rows"][0]["ratio"]) == ("fastest", 1)
    assert all(r["low_ns"] <= r["median_ns"] <= r["high_ns"] for r in rows.values())
    assert all(row["same_result"] is True for row in rows.values())
    assert rows["torch.square(a)"]["ops"][:2] == ["aten::square", "aten::pow"]
    assert rows["a * a"]["ops"] == ["aten::mul"]
    square = [row for row in output["operators"] if row["variant"] == "torch.square(a)"]
    assert [(row["depth"], row["name"], row["calls"]) for row in square[:2]] == [
        (0, "aten::square", 1),
        (1, "aten::pow", 1),
    ]


@pytest.mark.parametrize("form", ["table", "markdown"])
def test_people_are_shown_the_operator_table(capsys, form):
    words = ["bench", "-s", "a = torch.ones(4)", *SQUARES, "--budget", "0.02", "--format", form]
    assert main(words) == 0
    lines = capsys.readouterr().out.splitlines()
    square = next(
        index for index, line in enumerate(lines) if "aten::square" in line.split(",")[-1]
    )
    assert "aten::pow" in lines[square + 1]


def test_a_planted_cost_is_measured_and_is_slower():
    rows, _ = bench({"long": lambda: time.sleep(0.03), "short": lambda: None})
    assert list(rows) == ["short", "long"]
    assert rows["long"]["verdict"] == "slower"
    assert 30e6 <= rows["long"]["median_ns"] < 300e6


def test_callables_get_their_arguments_and_distinct_names():
    x = torch.arange(4.0)
    rows, _ = bench([torch.add, lambda x, other: x + other, lambda x, other: x - other],
                    args=(x,), kwargs={"other": 2})  # fmt: skip
    assert {name: row["same_result"] for name, row in rows.items()} == {
        "add": True,
        "<lambda>": True,
        "<lambda> #2": False,
    }


@pytest.mark.parametrize(
    ("setup", "first", "other", "same"),
    [
        ("a = torch.rand(99) + 1", "a", "a * (1 + 1e-6)", True),
        ("a = torch.rand(99).double() + 1", "a", "a * (1 + 1e-6)", False),
        ("a = torch.rand(99).bfloat16() + 1", "a", "a * 1.01", True),
        ("a = torch.rand(99) + 1", "a", "a * 1.001", False),
        ("a = torch.rand(99) * 1e-9", "a", "a * 2", False),
        ("a, b, c = torch.randn(3, 99, 99)", "a @ b @ c", "a @ (b @ c)", True),
        ("a = torch.tensor([10**15])", "a", "a + 1", False),
        ("a = torch.ones(3)", "a", "a[None]", False),
        ("a = torch.tensor([0.0, 1, 2])", "a / (a - 1) / a", "a / a / (a - 1)", True),
        ("a = torch.ones(3)", "a.sum()", "sum(a.tolist())", True),
        ("a = torch.eye(3)", "a", "a.to_sparse()", True),
        ("a = torch.ones(3)", "{'k': (a, 'x')}", "{'k': (a, 'y')}", False),
        ("a = torch.ones(3)", "b = a + a", "b = a\nb = b * 2", True),
        ("a = torch.ones(3)", "torch.rand(3)", "torch.rand_like(a)", True),
        ("", "torch.rand(8)", "1 - torch.rand(8)", None),
        ("", "torch.zeros(8)", "torch.rand(8)", False),
        ("", "object()", "(object())", None),
        ("a = list(range(999))", "a", "[*a[:-1], 0]", False),
        ("", "1", "pass", None),
    ],
)
def test_results_are_compared_with_a_tolerance_for_their_type(setup, first, other, same):
    rows, notes = bench([first, other], setup=setup, budget=0.002)
    assert rows[other]["same_result"] is same
    assert ("differs" in notes) == (same is False)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: torch.full((2, 3), 3.0), lambda x: x.mul_(x)),
        (lambda: torch.full((2, 3), 3.0), lambda x: x.t_()),
        (lambda: torch.full((2, 3), 3.0), lambda x: x.numpy().fill(0)),
        (lambda: torch.ones(2), lambda x: x.resize_(50)),
        (lambda: torch.ones(2), lambda x: x.requires_grad_()),
        (lambda: torch.ones(2), lambda x: x.mul_(torch.ones(2, requires_grad=True))),
        (lambda: torch.ones(1).expand(3), lambda x: x[0].add_(1)),
        (lambda: np.array([3, 1, 2]), lambda x: x.sort()),
        (lambda: [3, 1, 2], lambda x: x.sort()),
        (lambda: {"k": [1]}, lambda x: x["k"].append(1)),
    ],
)
def test_every_call_sees_the_inputs_as_they_were_given(make, change):
    x, seen = make(), set()
    pristine = repr(x)

    def changing(x):
        seen.add(repr(x))
        change(x)

    rows, notes = bench({"changing": changing, "reading": lambda x: seen.add(repr(x))}, args=(x,))
    assert (rows["changing"]["changes_inputs"], rows["reading"]["changes_inputs"]) == (True, False)
    assert "`changing` changes its inputs: args[0]" in notes
    assert seen == {pristine}
    assert repr(x) == pristine


def test_an_in_place_statement_agrees_with_its_twin():
    rows, notes = bench(["a *= a", "a = a * a", "a * a"], setup="a = torch.full((4,), 3.0)")
    assert all(row["same_result"] for row in rows.values())
    assert [name for name, row in rows.items() if row["changes_inputs"]] == ["a *= a"]
    assert "changes its inputs: a." in notes


def test_tensors_that_a_function_refers_to_are_watched():
    x, norm = torch.ones(4, 2), torch.nn.BatchNorm1d(2)
    rows, notes = bench({"closure": lambda: x.add_(1), "module": lambda: norm(x)})
    assert all(row["changes_inputs"] for row in rows.values())
    assert "norm.running_mean" in notes
    assert x.eq(1).all() and norm.num_batches_tracked == 0


def test_the_random_generators_are_left_as_they_were():
    before = torch.get_rng_state(), random.getstate()
    bench([lambda: torch.rand(2), random.random])
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]


def test_backward_is_timed_and_its_gradients_are_checked():
    class Slow(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: time.sleep(0.01) or gradient * 2)

    x = torch.ones(3, requires_grad=True)
    x.grad = gradient = torch.full((3,), 7.0)
    variants = {
        "plain": lambda x: x * 2,
        "slow": Slow.apply,
        "half": lambda x: x + x.detach(),
        "none": lambda x: x.detach() * 2,
    }
    rows, notes = bench(variants, args=(x,), backward=True)
    assert rows["slow"]["median_ns"] >= 10e6 and rows["slow"]["same_result"]
    assert rows["half"]["same_result"] is False and "in args[0].grad" in notes
    assert "requires_grad" in rows["none"]["error"]
    assert "MulBackward0" in rows["plain"]["ops"]
    assert x.grad is gradient and gradient.eq(7).all()


def test_a_cold_cache_is_emptied_before_every_timed_call(monkeypatch):
    log = []
    monkeypatch.setattr("hotstep.timing.timers.HostTimer.flush_cache", lambda _: log.append("F"))
    monkeypatch.setattr("hotstep.timing.contest.add_operators", lambda *_: None)
    bench(lambda: log.append("c"), cold_cache=True)
    assert "".join(log) == "cc" + "Fc" * (len(log) // 2 - 1)


def test_variants_that_raise_are_named_and_the_others_are_timed():
    calls = iter(range(5))
    rows, notes = bench({"late": lambda: next(calls), "now": "1 / 0", "typo": "1 +", "fine": "1"})
    assert rows["fine"]["verdict"] == "fastest" and rows["fine"]["same_result"]
    assert rows["now"]["median_ns"] is None
    assert rows["late"]["error"] == "StopIteration"
    assert rows["typo"]["error"].startswith("SyntaxError")
    assert "`now` was not timed: it raised ZeroDivisionError: division by zero" in notes


def test_inside_another_recording_the_ranking_stands_without_operators():
    with hotstep.profile():
        rows, notes = bench(["torch.ones(1)"])
    assert rows["torch.ones(1)"]["median_ns"] > 0 and rows["torch.ones(1)"]["ops"] is None
    assert "Operators are not shown, since recording failed" in notes


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-s", "raise ValueError('no\\ndata')", "1"], "the set-up raised ValueError: no"),
        (["-s", "import sys; sys.exit(0)", "1"], "the set-up raised SystemExit"),
        (["-s", "a = (", "1"], "the set-up raised SyntaxError"),
        (["missing"], "`missing` raised NameError"),
        (["1", "--budget", "0"], "budget"),
    ],
)
def test_bad_input_gets_one_line(capsys, words, cause):
    assert main(["bench", *words]) == 2
    output = capsys.readouterr()
    assert cause in output.err and output.err.count("\n") == 1 and not output.out
