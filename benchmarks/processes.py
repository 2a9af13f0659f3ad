"""Runs a command, and measures its time and peak memory."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
PYTHON = [sys.executable]
HOTSTEP = [*PYTHON, "-m", "hotstep"]


class Finished(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measure(*command, check=True):
    started = time.perf_counter()
    words = list(map(str, command))
    process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if check and process.returncode:
        raise SystemExit(f"{' '.join(words)} ended with {process.returncode}:\n{output}")
    return Finished(time.perf_counter() - started, usage.ru_maxrss / 1024, output)
