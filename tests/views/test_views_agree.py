"""On generated programs and a fake clock, the accounting, the classes, one step of each view and
the summary agree with each other, and with what the program knows that it spent."""

import random
from collections import Counter

import pytest
import torch
from torch import nn

import hotstep
from tests.record.conftest import spend  # noqa: F401
from tests.record.helpers import record
from tests.record.planting import Costly, batch
from tests.record.planting import spend as take

pytestmark = pytest.mark.usefixtures("spend")


class Attention(Costly):
    pass


class Mlp(Costly):
    pass


def random_module(pick, depth=0):
    if depth == 2 or (depth and pick.random() < 0.4):
        return pick.choice([Attention, Mlp])(pick.randrange(1000, 9000), pick.randrange(1000, 9000))
    return nn.Sequential(*(random_module(pick, depth + 1) for _ in range(pick.randint(1, 3))))


class Program:
    def __init__(self, seed):
        pick = random.Random(seed)
        self.model = random_module(pick)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1)
        self.steps, self.period = pick.randint(9, 14), pick.choice([4, 5, 99])
        self.marks_steps = pick.random() < 0.5
        self.before, self.after, self.within, self.evaluating = (
            pick.randrange(1000, 90_000) for _ in range(4)
        )
        self.evaluations = (self.steps - 1) // self.period
        self.forward, self.backward = Counter(), Counter()
        for module in self.model.modules():
            if isinstance(module, Costly):
                self.forward[type(module).__name__] += module.costs[0]
                self.backward[type(module).__name__] += module.costs[1]

    def __call__(self):
        take(self.before)
        for step in range(self.steps):
            if step and step % self.period == 0:
                self.model.eval()
                with torch.no_grad():
                    self.model(batch())
                    take(self.evaluating)
                    self.model(batch())
                self.model.train()
            loss = self.model(batch()).sum()
            take(self.within * (1 if step else 20))
            loss.backward()
            self.optimizer.step()
            if self.marks_steps:
                hotstep.step()
        take(self.after)


def total(table, *keys):
    return sum(row[key] or 0 for row in table.rows for key in keys)


def about(ns, rows=1):
    """Each row is rounded to a nanosecond."""
    return pytest.approx(ns, abs=rows)


@pytest.mark.parametrize("seed", range(12))
def test_the_views_agree(seed):
    program = Program(seed)
    profile = record(program)
    summary, steps, steady = profile.summary(), profile.steps(), program.steps - 1
    step_ns = program.forward.total() + program.backward.total() + program.within
    gaps_ns = program.evaluations * (2 * program.forward.total() + program.evaluating)

    assert summary.accounting == {
        "imports_ns": 0,
        "setup_ns": program.before,
        "steps_ns": program.steps * step_ns + 19 * program.within,
        "between_steps_ns": gaps_ns,
        "after_ns": program.after,
    }
    assert sum(summary.accounting.values()) == summary.run["wall_ns"]
    assert summary.accounting["steps_ns"] == total(steps, "wall_ns")
    assert summary.accounting["between_steps_ns"] == total(steps, "between_ns")
    assert total(profile.functions(), "self_ns") == summary.run["wall_ns"]

    loop_ns = step_ns + gaps_ns / steady
    assert (summary.step_ns, summary.loop_ns) == (step_ns, about(loop_ns))
    assert sum(profile.summary(per_step=True).phases.values()) == about(step_ns, 5)
    assert total(profile.steps(per_step=True), "wall_ns", "between_ns") == about(loop_ns)
    for view, keys in {
        "functions": ["self_ns"],
        "tree": ["self_ns"],
        "lines": ["forward_ns", "backward_ns"],
    }.items():
        table = profile.view(view, per_step=True)
        assert total(table, *keys) == about(loop_ns, 20), view

    passes = 1 + 2 * program.evaluations / steady
    classes = profile.classes(per_step=True)
    by_class = {row["class"]: row for row in classes.rows}
    for name, forward_ns in program.forward.items():
        assert by_class[name]["forward_ns"] == about(forward_ns * passes)
        assert by_class[name]["backward_ns"] == program.backward[name]
        assert (
            profile.modules(per_step=True, filter=name).total["own_ns"] == by_class[name]["own_ns"]
        )
    root = profile.modules(per_step=True).rows[0]
    in_modules = about(root["forward_ns"] + root["backward_ns"], 20)
    assert total(classes, "own_ns") == in_modules
    assert by_class["Sequential"]["forward_ns"] == root["forward_ns"]
    assert total(classes, "percent") == pytest.approx(100, abs=0.01)
    (modules,) = [table for table in summary.data.sections if table.view == "modules"]
    if len(modules.rows) < 8:  # then none is left out
        assert total(modules, "forward_ns", "backward_ns") == in_modules
