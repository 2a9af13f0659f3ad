"""A million steps, with threads that come and go and labels that never repeat."""

import sys
import tempfile
import threading
from pathlib import Path

import hotstep
from benchmarks.figures import report
from benchmarks.processes import HOTSTEP, PYTHON, measure


def soak(steps):
    import torch

    torch.set_num_threads(1)
    weight = torch.ones(2, requires_grad=True)

    def visit(number):
        with hotstep.label(f"visit {number}"):
            weight.sin().sum().backward()

    for number in range(steps):
        with hotstep.label(f"step {number}"):
            weight.cos()
        if number % 50 == 0:
            thread = threading.Thread(target=visit, args=[number])
            thread.start()
            thread.join()
        hotstep.step(samples=1)


def main(steps=1_000_000):
    program = ["-m", "benchmarks.soak", "program", steps]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "soak.hotstep")
        recorded = measure(*HOTSTEP, "run", "-o", file, *program)
        extra = recorded.megabytes - measure(*PYTHON, *program).megabytes
        report(f"extra memory, {steps:,} steps", f"{extra:.0f} MB", "under 100 MB", extra < 100)
        profile = hotstep.load(file)
        found = profile.steps().run["steps"]
        report("steps counted", f"{found:,}", "all", found == steps)
        calls = next(row["calls"] for row in profile.ops().rows if row["name"] == "aten::sin")
        report("threads' operators counted", f"{calls:,}", "all", calls == len(range(0, steps, 50)))


if __name__ == "__main__":
    soak(int(sys.argv[2])) if sys.argv[1:2] == ["program"] else main(*map(int, sys.argv[1:]))
