"""How often `hotstep bench` is right: ties, a gap of 10%, and medians beside torch's own timer."""

import argparse
import statistics
import time

import torch
from torch.utils.benchmark import Timer

import hotstep
from benchmarks.figures import report

SQUARES = ["torch.square(a)", "a * a", "a ** 2"]
SPELLINGS = [("a * a", "a*a"), ("a ** 2", "a**2"), ("a.sum(0)", "a.sum((0))"), ("a @ a", "(a @ a)")]
SIZES = [16, 256]  # dispatch-bound and compute-bound


def case(run):
    size = SIZES[run // len(SPELLINGS) % len(SIZES)]
    return SPELLINGS[run % len(SPELLINGS)], {"a": torch.randn(size, size)}


def ties(runs):
    tied, widest = 0, 1
    for run in range(runs):
        statements, names = case(run)
        second = hotstep.bench(statements, kwargs=names).rows[1]
        tied += second["verdict"] == "tie" and second["ratio"] <= 1.05
        widest = max(widest, second["ratio"])
    report("two spellings tie, within 5%", f"{tied} of {runs}", "19 of 20", tied >= 0.95 * runs)
    report("  their widest ratio", f"{widest:.3f}")


def gaps(runs):
    found = 0
    for run in range(runs):
        (statement, _), names = case(run)
        variants = {"ten": "; ".join([statement] * 10), "eleven": "; ".join([statement] * 11)}
        second = hotstep.bench(variants, kwargs=names).rows[1]
        found += (second["name"], second["verdict"]) == ("eleven", "slower")
    report("a gap of 10% is found", f"{found} of {runs}", "9 of 10", found >= 0.9 * runs)


def beside_torch(runs):
    longest = 0
    for size in SIZES:
        names = {"a": torch.randn(size, size), "torch": torch}
        ratios = {statement: [] for statement in SQUARES}
        for _ in range(runs):
            start = time.perf_counter()
            rows = hotstep.bench(SQUARES, kwargs=names).rows
            longest = max(longest, time.perf_counter() - start)
            for row in rows:
                peer = Timer(row["name"], globals=names).blocked_autorange(min_run_time=0.2)
                ratios[row["name"]].append(row["median_ns"] / 1e9 / peer.median)
        for statement, values in ratios.items():
            ratio = statistics.median(values)
            measure = f"{statement}, {size}x{size}, over torch.utils.benchmark"
            report(measure, f"{ratio:.3f}", "0.9 to 1.1", 0.9 <= ratio <= 1.1)
    report("three variants, the longest", f"{longest:.2f} s", "under 5 s", longest < 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs = parser.parse_args().runs
    torch.set_num_threads(1)  # as torch.utils.benchmark does
    hotstep.bench("torch.ones(1)", budget=0.01)  # builds the collector, which is set-up
    ties(runs)
    gaps(runs)
    beside_torch(max(1, runs // 4))


if __name__ == "__main__":
    main()
