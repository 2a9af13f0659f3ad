"""Helpers for tests that watch a recorded process from outside."""

import contextlib
import subprocess
import sys
import time

import hotstep
from tests.record.helpers import write


@contextlib.contextmanager
def running(folder, source, *, interval=None, options=()):
    """job.py under `hotstep run`, once it has printed a line. `interval` hastens snapshots."""
    write(folder, "job.py", source)
    start = "import sys, hotstep.cli, hotstep.record.snapshots as snapshots\n"
    start += f"snapshots.INTERVAL_SECONDS = {interval}\n" if interval else ""
    start += "sys.exit(hotstep.cli.main())"
    command = [sys.executable, "-u", "-c", start, "run", *options, "job.py"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=folder, text=True, **streams) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def eventually(look):
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def notes(path):
    return " ".join(hotstep.load(path).data.notes)


def operator_calls(profile, name):
    """By process; None is the main one."""
    return {row.get("process"): row["calls"] for row in profile.ops().rows if row["name"] == name}
