"""Signals a training job at random moments, and checks its file and its exit status."""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hotstep
from benchmarks.figures import report

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
HANDLED_STATUS = 42

# It prints the time at its start and at the end of each step.
JOB = f"""
import os, signal, sys, time
if sys.argv[1] == "handler":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit({HANDLED_STATUS}))
else:
    signal.signal(signal.SIGINT, signal.default_int_handler)
print(time.time(), flush=True)
import hotstep, torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
while True:
    model(torch.ones(4, 8)).sum().backward()
    time.sleep(0.05)
    hotstep.step()
    print(time.time(), flush=True)
"""


def trial(number, delay, has_handler, is_training):
    """Whether the status was right, and the age of the oldest step that the file lacks."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(JOB)
        command = [sys.executable, "-m", "hotstep", "run", "job.py", "handler" * has_handler]
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as job:
            job.stdout.readline()
            # However slowly torch loads, most signals must meet steps.
            first_step = job.stdout.readline() if is_training else b""
            time.sleep(delay)
            sent = time.time()
            job.send_signal(number)
            try:
                job.wait(60)
            except subprocess.TimeoutExpired:
                job.kill()
            ends = [float(word) for word in (first_step + job.stdout.read()).split()]
        profile = hotstep.load(Path(folder, "job.hotstep"))
    str(profile)
    missing = ends[profile.data.run.steps or 0 :]
    expected = HANDLED_STATUS if has_handler and number != signal.SIGKILL else -number
    if job.returncode != expected:
        print(f"{number.name} after {delay:.1f} s gave status {job.returncode}", file=sys.stderr)
    return job.returncode == expected, max(0, sent - missing[0]) if missing else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--longest", type=float, default=20, help="seconds before the signal")
    parser.add_argument("--at-once", type=int, default=3)
    arguments = parser.parse_args()
    plans = [
        (SIGNALS[turn % 3], random.uniform(0, longest), turn % 4 == 3, is_training)
        for turn in range(arguments.kills)
        for is_training, longest in [(True, arguments.longest) if turn % 5 else (False, 3)]
    ]
    with ThreadPoolExecutor(arguments.at_once) as pool:
        results = list(pool.map(lambda plan: trial(*plan), plans))
    right = sum(is_right for is_right, _ in results)
    measure = "Killed jobs whose file opens and whose status is right"
    report(measure, f"{right} of {len(plans)}", "all", right == len(plans))
    for number in SIGNALS:
        pairs = zip(plans, results, strict=True)
        lost = max((lost for plan, (_, lost) in pairs if plan[0] == number), default=0)
        report(f"Most that was lost to {number.name}", f"{lost:.1f} s", "at most 10 s", lost <= 10)


if __name__ == "__main__":
    main()
