"""How much slower a step runs while it is recorded, beside cProfile and torch.profiler."""

import contextlib
import cProfile
import functools
import statistics
import sys

import torch

import hotstep
from benchmarks.figures import report
from benchmarks.workloads import interleaved, make_step, median_ratio, step_times, steps_in

TARGETS = {"tiny_ops": 1.35, "transformer small": 1.35, "transformer large": 1.05}
PROFILERS = {
    "none": contextlib.nullcontext,
    "hotstep": hotstep.profile,
    "cProfile": cProfile.Profile,
    "torch.profiler": torch.profiler.profile,
    "torch.profiler with stacks": functools.partial(torch.profiler.profile, with_stack=True),
}


def step_time(profiler, step, count):
    with profiler():
        step()  # the first step builds the tree
        times = step_times(step, count)
    return statistics.median(times)


def ratios(name, profilers, rounds):
    step = make_step(name)
    count = steps_in(step, 0.03)
    measures = {key: functools.partial(step_time, PROFILERS[key], step, count) for key in profilers}
    times = interleaved(measures, rounds)
    return {key: median_ratio(times[key], times["none"]) for key in profilers if key != "none"}


def main(rounds=25):
    for name, target in TARGETS.items():
        found = ratios(name, list(PROFILERS), rounds)
        ours = found.pop("hotstep")
        report(f"{name}: hotstep", f"{ours:.3f}", f"at most {target}", ours <= target)
        for peer, ratio in found.items():
            competes = peer.startswith("torch") and name != "transformer large"
            aim = ("above hotstep", ratio > ours) if competes else ()
            report(f"{name}: {peer}", f"{ratio:.3f}", *aim)
    found = ratios("plain Python", ["none", "hotstep", "cProfile"], rounds * 2)
    ours, theirs = found["hotstep"], found["cProfile"]
    report("plain Python: hotstep", f"{ours:.3f}", "at most cProfile's", ours <= theirs)
    report("plain Python: cProfile", f"{theirs:.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
