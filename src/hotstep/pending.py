"""Lets a reader wait for the last save of a program that has just died.

A snapshot names the program and its writer in the zip's comment.
"""

import contextlib
import os
import re
import time
from typing import NamedTuple

_COMMENT = re.compile(rb"hotstep pending (\S+) (\d+):(\d*) (\d+):(\d*)\Z")
_LONGEST_COMMENT = 300
_PATIENCE_SECONDS = 120


class Process(NamedTuple):
    pid: int
    started: str  # tells it from a later process with the same number; empty if unknown

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(pid, _status(pid)[1])

    def is_running(self) -> bool:
        state, started = _status(self.pid)
        return state not in "ZX" and self.started in ("", started)


def comment(program: Process, writer: Process) -> bytes:
    processes = " ".join(f"{pid}:{started}" for pid, started in (program, writer))
    return f"hotstep pending {_machine()} {processes}".encode()


def wait_for_writer(path: str) -> None:
    """Returns at once unless this file is a snapshot that is about to be replaced."""
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _LONGEST_COMMENT))
        found = _COMMENT.search(file.read(_LONGEST_COMMENT))
    if not found or found[1] != _machine().encode():
        return
    program, writer = (Process(int(found[i]), found[i + 1].decode()) for i in (2, 4))
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not program.is_running() and writer.is_running() and time.monotonic() < deadline:
        time.sleep(0.01)


def _status(pid: int) -> tuple[str, str]:
    """Its state as `ps` shows it, and when it started."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].decode().split()
        return fields[0], fields[19]
    except (OSError, IndexError):
        pass
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError):
        return "X", ""
    return "R", ""


def _machine() -> str:
    """Within which process numbers mean the same."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return boot.read().strip() + os.readlink("/proc/self/ns/pid")
    return os.uname().nodename
