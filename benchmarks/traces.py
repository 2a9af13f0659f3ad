"""A long trace to its ops table, beside json.load and Holistic Trace Analysis.

    python -m benchmarks.traces [MEGABYTES]

The traces are real ones from ../shared/corpus, repeated one after another in time. Holistic Trace
Analysis is measured if build/hta exists:

    python -m venv build/hta && build/hta/bin/pip install HolisticTraceAnalysis
"""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from decimal import Decimal
from pathlib import Path

import numpy as np

from benchmarks.figures import report

ROOT = Path(__file__).resolve().parent.parent
TRACES = ROOT.parent / "shared" / "corpus" / "traces"
SEEDS = {
    "DDP": "hta_a100_ddp_nccl_rank0of2.json.gz",
    "stacks": "tracelens_mi300_resnet18_train_stacks.json.gz",
}
HTA_PYTHON = ROOT / "build" / "hta" / "bin" / "python"
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_files={0: sys.argv[1]}, trace_dir=sys.argv[2])
analysis.t.get_trace(0).groupby("name")["dur"].agg(["count", "sum"])
"""
JSON_LOAD = "import json, os, sys; trace = json.load(open(sys.argv[1])); os._exit(0)"
ROUNDS = 3
_MOVING = re.compile(r'("(?:ts|id|correlation|External id|Sequence number)": )(\d+)')


def measure(*command):
    """Seconds and peak megabytes of a command, which must succeed."""
    started = time.perf_counter()
    # A child's peak starts from its parent's size, so a small process starts it.
    starter = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", starter, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    peak = int(done.stdout) * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - started, peak / 1e6


def show(path, view):
    return measure(sys.executable, "-m", "hotstep", "show", path, "--by", view)


def lengthen(seed, path, size):
    """Repeats the seed's events, with later times and fresh ids, until there are `size` bytes."""
    text = gzip.decompress(seed.read_bytes()).decode()
    opening = re.search(r'"traceEvents": \[', text).end()
    events, closing = json.JSONDecoder(parse_float=Decimal).raw_decode(text, opening - 1)
    spans = [event for event in events if event["ph"] == "X"]
    period = int(max(e["ts"] + e["dur"] for e in spans) - min(e["ts"] for e in spans)) + 10
    pieces = _MOVING.split(text[opening : closing - 1])
    strides = [period if key.startswith('"ts"') else 10**7 for key in pieces[1::3]]
    numbers = [int(number) for number in pieces[2::3]]
    with open(path, "w") as file:
        file.write(text[:opening])
        for copy in range(max(round(size / len(text)), 1)):
            pieces[2::3] = [str(n + copy * by) for n, by in zip(numbers, strides, strict=True)]
            file.write("," * (copy > 0) + "".join(pieces))
        file.write(text[closing - 1 :])
    return os.path.getsize(path) / 1e6


def compare(title, seed, folder, megabytes):
    long, short = folder / "long.json", folder / "short.json"
    size = lengthen(seed, long, megabytes * 1e6)
    times_as_long = size / lengthen(seed, short, megabytes * 1e5)
    rounds = [
        (show(long, "ops"), measure(sys.executable, "-c", JSON_LOAD, long), show(short, "ops"))
        for _ in range(ROUNDS)
    ]
    ours, peer, tenth = np.median(rounds, axis=0)
    name = f"{title} trace of {size:.0f} MB"
    report(f"{name}: json.load", f"{peer[0]:.2f} s, {peer[1]:.0f} MB")
    if HTA_PYTHON.exists():
        try:
            seconds, peak = measure(HTA_PYTHON, "-c", HTA, long, folder)
            report(f"{name}: Holistic Trace Analysis", f"{seconds:.1f} s, {peak:.0f} MB")
        except RuntimeError as error:
            report(f"{name}: Holistic Trace Analysis", "failed")
            print(str(error)[-600:], file=sys.stderr)
    ratio, growth = ours[0] / peer[0], ours[0] / tenth[0]
    report(f"{name}: ops table", f"{ours[0]:.2f} s")
    report(f"{name}: ratio to json.load", f"{ratio:.2f}", "below 1", ratio < 1)
    report(f"{name}: memory", f"{ours[1]:.0f} MB", "at most 400 MB", ours[1] <= 400)
    bound = 1.2 * times_as_long
    linear = f"{title} trace {times_as_long:.1f} times as long: ratio of times"
    report(linear, f"{growth:.1f}", f"at most {bound:.1f}", growth <= bound)


def main(megabytes=400):
    if not TRACES.is_dir():
        report("Long traces: ../shared/corpus is absent", "skipped")
        return
    for title, seed in SEEDS.items():
        with tempfile.TemporaryDirectory() as folder:
            compare(title, TRACES / seed, Path(folder), megabytes)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
