"""Keeps hold of every process that a trial starts, and leaves none behind."""

import ctypes
import os
import select
import signal
import sys
import termios
import time
from contextlib import suppress

_LIBC = ctypes.CDLL(None)
_BECOME_SUBREAPER = 36
_GRACE_SECONDS = 2.0  # multiprocessing's resource tracker removes shared memory as it leaves
_POLL_SECONDS = 0.02


def descendants() -> dict[int, float]:
    """The CPU seconds of each, by process id."""
    children: dict[int, list[int]] = {}
    seconds = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            children.setdefault(int(fields[1]), []).append(int(name))
            seconds[int(name)] = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found += children.get(pid, ())
    return {pid: seconds[pid] for pid in found}


def supervise() -> None:
    """Returns in a child, which is the trial. This process ends as that does, after clearing up.

    Standard input is a pipe from `tune`. It closes when the trial must stop, or `tune` has died.
    """
    _LIBC.prctl(_BECOME_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    keyboard, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))  # scripts ask for its size
    trial = os.fork()
    if not trial:
        os.setpgid(0, 0)  # so that it can be held between turns, while this process keeps watch
        os.dup2(terminal, 0)
        os.close(terminal)
        os.close(keyboard)
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")  # if memory runs out, the trial goes and not the user's other work
        return
    os.write(keyboard, b"\x04" * 64)  # end of file, for whatever asks a question
    code = -signal.SIGKILL
    while not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
        pid, status = os.waitpid(trial, os.WNOHANG)
        if pid:
            code = os.waitstatus_to_exitcode(status)
            break
    else:
        os.kill(trial, signal.SIGKILL)
    _end_descendants()
    os._exit(code if code >= 0 else 128 - code)


def wait_for_turn(socket: int) -> None:
    """In the trial. `tune` stops its process group until the trial beside it has had a turn."""
    os.write(socket, b"%d %d" % (os.getpgrp(), _LIBC.sched_getcpu()))
    cpu, allowed = int(os.read(socket, 32) or -1), os.sched_getaffinity(0)
    # CPUs differ in speed from moment to moment, so go on where the other left off.
    if cpu in allowed:
        os.sched_setaffinity(0, {cpu})
        os.sched_setaffinity(0, allowed)


def _end_descendants() -> None:
    patience = time.monotonic() + _GRACE_SECONDS
    while pids := descendants():
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM if time.monotonic() < patience else signal.SIGKILL)
                os.kill(pid, signal.SIGCONT)
        time.sleep(_POLL_SECONDS)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
