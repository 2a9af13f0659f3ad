"""How much slower steps run while they are recorded, beside cProfile and torch.profiler.

Each measurement is a new recording, and its first step, which builds the tree, counts.
"""

import contextlib
import cProfile
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import hotstep
from benchmarks.figures import report
from benchmarks.workloads import interleaved, make_step, median_ratio
from hotstep.record.collector import native

# Steps, and the target.
WORKLOADS = {
    "tiny_ops": (30, 1.30),
    "transformer small": (30, 1.30),
    "transformer large": (5, 1.04),
}
FOLDER = tempfile.TemporaryDirectory()
PROFILERS = {
    "none": contextlib.nullcontext,
    # With a file it has a journal and a writer, as under `hotstep run`.
    "hotstep": functools.partial(hotstep.profile, output=Path(FOLDER.name, "run.hotstep")),
    "cProfile": cProfile.Profile,
    "torch.profiler": torch.profiler.profile,
    "torch.profiler with stacks": functools.partial(torch.profiler.profile, with_stack=True),
}


def loop_time(profiler, step, count):
    """In a process of its own, so that no profiler warms up, or slows down, another."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        step(), step()  # the pages that they touch become this process's own
        with profiler():
            time.sleep(0.4)  # the writer starts up, as it would during a program's imports
            started = time.perf_counter_ns()
            for _ in range(count):
                step()
            os.write(writing, b"%d" % (time.perf_counter_ns() - started))
            os._exit(0)
    os.close(writing)
    with open(reading) as result:
        elapsed = int(result.read())
    os.waitpid(child, 0)
    with contextlib.suppress(hotstep.HotstepError):
        hotstep.load(Path(FOLDER.name, "run.hotstep"))  # waits for the writer
    return elapsed


def ratios(name, count, profilers, rounds):
    step = make_step(name)
    step()
    measures = {key: functools.partial(loop_time, PROFILERS[key], step, count) for key in profilers}
    times = interleaved(measures, rounds)
    return {key: median_ratio(times[key], times["none"]) for key in profilers if key != "none"}


def heap_searches():
    """In a block that meets five new models."""
    core, searches = native.load_core()[0], []
    search = core.instances
    core.instances = lambda *bases: searches.append(bases) or search(*bases)
    with hotstep.profile():
        before = len(searches)
        for _ in range(5):
            torch.nn.Sequential(torch.nn.Linear(2, 2))(torch.ones(2))
    core.instances = search
    figure = f"{len(searches)}, {len(searches) - before} of them inside"
    report("Searches of the heap", figure, "at most one, outside", len(searches) == before <= 1)


def main(rounds=11):
    os.environ["KINETO_LOG_LEVEL"] = "6"
    subprocess.run([sys.executable, "-m", "hotstep", "doctor"], check=True, capture_output=True)
    print(f"Python {sys.version.split()[0]}, torch {torch.__version__}")
    for name, (count, target) in WORKLOADS.items():
        found = ratios(name, count, list(PROFILERS), rounds)
        ours, title = found.pop("hotstep"), f"{name}, {count} steps"
        report(f"{title}: hotstep", f"{ours:.3f}", f"at most {target}", ours <= target)
        for peer, ratio in found.items():
            competes = peer.startswith("torch") and name != "transformer large"
            aim = ("above hotstep", ratio > ours) if competes else ()
            report(f"{title}: {peer}", f"{ratio:.3f}", *aim)
    found = ratios("plain Python", 30, ["none", "hotstep", "cProfile"], rounds)
    ours, theirs = found["hotstep"], found["cProfile"]
    report("plain Python: hotstep", f"{ours:.3f}", "at most cProfile's", ours <= theirs)
    report("plain Python: cProfile", f"{theirs:.3f}")
    heap_searches()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
