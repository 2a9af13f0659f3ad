"""Follows each finding's advice, and compares the time that it saves with the estimate.

python -m benchmarks.findings [--rounds N] [KIND ...]
"""

import argparse
import gc
import runpy
import statistics
import time
from contextlib import contextmanager
from pathlib import Path

import torch

import hotstep
from benchmarks.figures import report
from hotstep.model.units import duration

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
STEPS = {
    "input-bound": 60,  # so that starting the workers, which happens once, counts little
    "tiny-ops": 60,
    "unused-graph": 200,
    "garbage-collection": 12,
    "dear-backward": 10,
}


@contextmanager
def collector_restored():
    """One of the remedies changes the garbage collector's settings."""
    thresholds = gc.get_threshold()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)


def step_ns(main, healthy, steps):
    with collector_restored():
        started = time.perf_counter_ns()
        main(healthy, steps)
        return (time.perf_counter_ns() - started) / steps


def estimate_ns(main, kind, steps):
    """For one step; None if the finding is missing."""
    with hotstep.profile() as recording:
        main(False, steps)
    summary = recording.result.summary()
    savings = [row["saving_ns"] for row in summary.rows if row["kind"] == kind]
    return savings[0] / summary.phase_steps if savings else None


def compare(kind, rounds):
    main = runpy.run_path(str(EXAMPLES / "findings" / f"{kind.replace('-', '_')}.py"))["main"]
    steps = STEPS[kind]
    step_ns(main, False, 2), step_ns(main, True, 2)  # lazy imports
    estimates, savings = [], []
    for turn in range(rounds):
        order = (False, True) if turn % 2 else (True, False)
        took = {healthy: step_ns(main, healthy, steps) for healthy in order}
        savings.append(took[False] - took[True])
        if turn % 2 == 0:
            estimates.append(estimate_ns(main, kind, steps))
    if None in estimates:
        report(f"{kind}: found", "no", "yes", False)
        return
    estimate, saving = statistics.median(estimates), statistics.median(savings)
    report(f"{kind}: estimated saving a step", duration(estimate))
    report(f"{kind}: measured saving a step", duration(saving))
    ratio = saving / estimate
    report(f"{kind}: measured / estimated", f"{ratio:.2f}", "0.5 to 2", 0.5 <= ratio <= 2)


def healthy_transformer():
    step = runpy.run_path(str(EXAMPLES / "transformer.py"))["make_step"]("large")
    with hotstep.profile() as recording:
        for _ in range(12):
            step()
    kinds = [row["kind"] for row in recording.result.summary().rows]
    report("findings in transformer.py large", ", ".join(kinds) or "none", "none", not kinds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(STEPS))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for kind in arguments.kinds or STEPS:
        compare(kind, arguments.rounds)
    if not arguments.kinds:
        healthy_transformer()


if __name__ == "__main__":
    main()
