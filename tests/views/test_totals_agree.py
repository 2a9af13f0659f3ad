"""On random trees, no view loses time or counts it twice."""

import random

import numpy as np
import pytest

from hotstep.model.frames import Kind
from hotstep.views import VIEWS, view
from hotstep.views.analysis.attribution import Attribution
from tests.trees import tree


def random_program(seed):
    """Everything runs in one root module, so every backward with an origin has a module."""
    pick, lines, operators = random.Random(seed), ["module Net", " main app.py:1"], []
    depth = 1
    for index in range(60):
        depth = pick.randint(2, depth + 1)
        choices = [
            f"f{pick.randrange(3)} {pick.choice(['app.py', 'torch/x.py'])}:1",
            f"module Net.{pick.choice(['a', 'a.b', 'c'])}",
            f"op op{pick.randrange(3)} id={index}",
            "builtin len",
            "label part",
            f"backward B origin={pick.choice(operators)}" if operators else "builtin len",
        ]
        node = pick.choice(choices)
        operators += [index] * node.startswith("op ")
        lines.append(f"{' ' * depth}{node} @{pick.randint(2, 5)} self={pick.randrange(1000)}")
    return tree("\n".join(lines))


def total(profile, name, *columns, **options):
    return sum(row[column] for row in view(profile, name, **options).rows for column in columns)


@pytest.mark.parametrize("seed", range(25))
def test_totals_agree(seed):
    profile = random_program(seed)
    self_ns, attribution = profile.nodes.self_ns, Attribution(profile)
    everything = self_ns.sum()
    backward = self_ns[profile.nodes.nearest(profile.is_kind(Kind.BACKWARD)) >= 0].sum()

    assert total(profile, "functions", "self_ns") == everything
    assert total(profile, "tree", "self_ns") == everything
    assert total(profile, "ops", "self_ns") == total(profile, "ops", "self_ns", stack=3)
    assert total(profile, "lines", "backward_ns") == backward
    in_own_code = self_ns[attribution.interpreted].sum()
    assert total(profile, "lines", "forward_ns") == everything - backward - in_own_code
    root = view(profile, "modules").rows[0]
    assert root["backward_ns"] + root["recompute_ns"] == backward
    assert root["forward_ns"] == everything - backward
    assert total(profile, "classes", "own_ns") == everything
    assert total(profile, "classes", "percent") == pytest.approx(100, abs=0.01)
    assert view(profile, "modules", filter="Net").total["forward_ns"] == root["forward_ns"]
    for name in VIEWS:
        rows = view(profile, name).rows
        times = [row[key] for row in rows for key in row if key.endswith("_ns")]
        assert not any(isinstance(ns, float | np.generic) for ns in times)
