"""Helpers for tests that watch a recorded process from outside."""

import contextlib
import os
import subprocess
import sys
import time
import zipfile

import hotstep
from tests.record.helpers import write


@contextlib.contextmanager
def running(folder, source, *, interval=None, options=()):
    """job.py under `hotstep run`, once it has printed a line. Snapshots need an `interval`."""
    write(folder, "job.py", source)
    command = [sys.executable, "-u", "-m", "hotstep", "run", *options, "job.py"]
    (folder / "tmp").mkdir(exist_ok=True)
    variables = {**os.environ, "TMPDIR": str(folder / "tmp")}
    variables["HOTSTEP_SNAPSHOT_SECONDS"] = str(interval or 1000)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    settings = {"cwd": folder, "env": variables, "start_new_session": True, "text": True}
    with subprocess.Popen(command, **settings, **streams) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def writer_of(path):
    """The process that a snapshot names."""
    return int(zipfile.ZipFile(path).comment.split()[-1].partition(b":")[0])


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
