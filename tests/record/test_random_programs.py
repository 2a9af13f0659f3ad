"""Random programs on the fake clock, against an interpreter that keeps its own books."""

import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hotstep
from tests.record.helpers import by, record

FUNCTIONS = 4
SEEDED = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

statements = st.one_of(
    st.tuples(st.just("spend"), st.integers(1, 50)),
    st.tuples(
        st.sampled_from(["call", "labelled", "mapped", "passed on"]), st.integers(0, FUNCTIONS - 1)
    ),
    st.tuples(st.just("raise"), st.just(0)),
)
bodies = st.lists(st.lists(statements, max_size=4), min_size=FUNCTIONS, max_size=FUNCTIONS)

TEMPLATES = {
    "spend": "spend({})",
    "call": "f{}(fuel)",
    "labelled": "with label('marked'): f{}(fuel)",
    "mapped": "try: sorted([fuel], key=f{})\n    except KeyError: pass",
    "passed on": "library(f{}, fuel)",
    "raise": "raise KeyError",
}


def compiled(program, spend):
    source = "".join(
        f"def f{number}(fuel):\n    if not fuel: return\n    fuel.pop()\n"
        + "".join(f"    {TEMPLATES[kind].format(value)}\n" for kind, value in body)
        for number, body in enumerate(program)
    )
    namespace = {"spend": spend, "label": hotstep.label}
    library = "def library(function, fuel): function(fuel)"
    exec(compile(library, os.__file__, "exec"), namespace)
    exec(compile(source, "/app/program.py", "exec"), namespace)
    return namespace["f0"]


def lines_in(body):
    return sum(TEMPLATES[kind].count("\n") + 1 for kind, _ in body)


class Books:
    def __init__(self, program, fuel):
        self.program, self.fuel, self.now = program, fuel, 0
        self.calls, self.primitive, self.total, self.running = (Counter() for _ in range(4))
        self.spent_on, self.labels, self.depth = Counter(), 0, 0

    def call(self, number):
        """Whether it returned."""
        name, started = f"f{number}", self.now
        self.calls[name] += 1
        self.running[name] += 1
        self.depth = max(self.depth, self.running.total())
        returned = not self.fuel or self.run(number)
        self.running[name] -= 1
        if not self.running[name]:
            self.primitive[name] += 1
            self.total[name] += self.now - started
        return returned

    def run(self, number):
        self.fuel -= 1
        first_line = 4 + sum(map(lines_in, self.program[:number])) + 3 * number
        for index, (kind, value) in enumerate(self.program[number]):
            self.labels += kind == "labelled"
            if kind == "spend":
                self.now += value
                self.spent_on[first_line + lines_in(self.program[number][:index])] += value
            elif kind == "raise" or (not self.call(value) and kind != "mapped"):
                return False
        return True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("collector", ["native", "torch"])
@SEEDED
@given(bodies, st.integers(1, 120))
def test_every_count_and_time_is_exact(spend, tmp_path, collector, program, fuel):
    entry, books = compiled(program, spend), Books(program, fuel)
    books.call(0)

    def main():
        try:
            entry([None] * fuel)
        except KeyError:
            return

    record(main, collector=collector).save(tmp_path / "random.hotstep")
    profile = hotstep.load(tmp_path / "random.hotstep")
    rows = by(profile.functions().rows, "name")
    for name, calls in books.calls.items():
        found = [rows[name][key] for key in ("calls", "primitive_calls", "total_ns")]
        assert found == [calls, books.primitive[name], books.total[name]], name
    on_lines = Counter()
    for row in profile.lines().rows:
        on_lines[row["line"]] += row["forward_ns"]
    assert +on_lines == books.spent_on
    assert sum(row["self_ns"] for row in profile.tree().rows) == books.now
    assert sum(row["calls"] for row in profile.ops().rows) == books.labels
    counts = {row["name"]: row["count"] for row in profile.stacks().rows}
    assert sum(counts.get(name, 0) for name in books.calls) == books.depth
