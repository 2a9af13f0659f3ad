"""Signals a training job at random moments, and checks its file and its exit status."""

import functools
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hotstep
from benchmarks.figures import report
from benchmarks.processes import HOTSTEP, PYTHON
from benchmarks.workloads import interleaved

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1)
HANDLED_STATUS = 42

# It prints a line for each call that has finished.
JOB = f"""
import os, signal, sys
if sys.argv[1] == "handler":
    for number in {[int(number) for number in SIGNALS[1:]]}:
        signal.signal(number, lambda *_: os._exit({HANDLED_STATUS}))
else:
    signal.signal(signal.SIGINT, signal.default_int_handler)
os.write(1, b"started\\n")
import torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
def work():
    model(torch.ones(4, 8)).sum().backward()
while True:
    work()
    os.write(1, b".")
"""
LOADER = """
import signal, torch
signal.signal(signal.SIGINT, signal.default_int_handler)
while True:
    for number, batch in enumerate(torch.utils.data.DataLoader(torch.ones(999, 8), num_workers=2)):
        print(flush=True) if not number else None
"""


def trial(number, delay, has_handler, is_training):
    """Whether the status is right, and the file has every finished call and the stack."""
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+b") as log:
        Path(folder, "job.py").write_text(JOB)
        command = [*HOTSTEP, "run", "job.py", "handler" if has_handler else ""]
        quiet = {"stdout": log, "stderr": subprocess.DEVNULL, "start_new_session": True}
        with subprocess.Popen(command, cwd=folder, **quiet) as job:
            # However slowly torch loads, most signals must meet steps.
            while os.fstat(log.fileno()).st_size < len("started\n") + is_training:
                time.sleep(0.01)
            time.sleep(delay)
            os.killpg(job.pid, number)
        profile = hotstep.load(Path(folder, "job.hotstep"))
        finished = Path(folder, "log").read_text().count(".")
    calls = sum(row["calls"] for row in profile.functions().rows if row["name"] == "work")
    has_stack = profile.data.run.finished or bool(profile.data.thread_stacks)
    expected = HANDLED_STATUS if has_handler and number != signal.SIGKILL else -number
    if job.returncode == expected and has_stack and finished <= calls <= finished + 1:
        return True
    figures = f"status {job.returncode}, {calls} calls of {finished}"
    print(f"{number.name} after {delay:.2f} s: {figures}", file=sys.stderr)
    return False


def interrupted_loader(command):
    """The seconds from Ctrl-C until a program with workers, and all its processes, are gone."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(LOADER)
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(
            [*command, "job.py"], cwd=folder, start_new_session=True, **streams
        ) as job:
            job.stdout.readline()
            time.sleep(random.uniform(0.1, 0.5))
            sent = time.perf_counter()
            os.killpg(job.pid, signal.SIGINT)
            job.stdout.read()
        return time.perf_counter() - sent


def main(kills=50, interruptions=8):
    # SIGINT waits for the steps: `import torch` swallows one in ten, under plain Python too.
    plans = [
        (SIGNALS[turn % 5], random.uniform(0, 1), turn % 4 == 3, turn % 7 > 0 or turn % 5 == 2)
        for turn in range(kills)
    ]
    with ThreadPoolExecutor(2) as pool:
        right = sum(pool.map(lambda plan: trial(*plan), plans))
    report("Signals and kills that lose no call", f"{right} of {kills}", "all", right == kills)
    commands = {"python": PYTHON, "hotstep": [*HOTSTEP, "run"]}
    measures = {name: functools.partial(interrupted_loader, c) for name, c in commands.items()}
    for name, times in interleaved(measures, interruptions).items():
        figure = f"{statistics.median(times):.2f} s, at most {max(times):.2f} s"
        report(f"Ctrl-C with workers, under {name}", figure)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
