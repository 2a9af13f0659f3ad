"""One trial's process, as `tune` sees it: started, held between its turns, and ended."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from hotstep.tuning.trial import guards, orders
from hotstep.tuning.trial.orders import Orders, Report

_POLL_SECONDS = 0.05


@dataclass
class Outcome:
    report: Report  # with `error` if it failed
    seconds: float  # that `tune` waited for it
    timed_out: bool = False


class TrialProcess:
    def __init__(self, folder: str, asked: Orders, limit: float, variables: dict[str, str]) -> None:
        self.folder, self._limit = folder, limit
        self._seconds, self._timed_out = 0.0, False
        self._held = 0  # its process group, while it waits for a turn
        self.cpu = -1  # that it last ran on
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, open(os.path.join(folder, orders.LOG), "wb") as log:
            orders.write(folder, orders.ORDERS, replace(asked, socket=theirs.fileno()))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hotstep.tuning.trial.main", folder],
                env={
                    "PYTHONHASHSEED": "0",
                    **os.environ,
                    **guards.environment(folder),
                    **variables,
                },
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()] if asked.turn_steps else [],
                start_new_session=True,  # Ctrl-C is for `tune`, and not for the script's handlers
            )

    def take_turn(self, cpu: int) -> bool:
        """Lets it go on, on that CPU. True if it then asks for another turn, False if it ended."""
        if self._held:
            with suppress(OSError):  # it may have been killed meanwhile
                os.killpg(self._held, signal.SIGCONT)
                self._socket.sendall(b"%d" % cpu)
        began = time.monotonic()
        self._held = self._wait(began + self._limit - self._seconds)
        if self._held:
            with suppress(OSError):  # or its threads and workers would get ahead of the clock
                os.killpg(self._held, signal.SIGSTOP)
        else:
            self.end()
        self._seconds += time.monotonic() - began
        return bool(self._held)

    def _wait(self, deadline: float) -> int:
        listening = select.poll()
        listening.register(self._socket, select.POLLIN)
        while self._process.poll() is None and not self.starts_ranks:
            if time.monotonic() > deadline:
                self._timed_out = True
                break
            if listening.poll(1000 * _POLL_SECONDS):
                with suppress(OSError):
                    if message := self._socket.recv(32):
                        group, self.cpu = map(int, message.split())
                        return group
                listening.unregister(self._socket)
        return 0

    @property
    def starts_ranks(self) -> bool:
        return os.path.exists(os.path.join(self.folder, orders.RANKS))

    def end(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()  # which ends the trial
        self._process.wait()
        self._socket.close()

    def outcome(self) -> Outcome:
        report = orders.read_report(self.folder) or Report(error=self._why_silent())
        return Outcome(report, self._seconds, self._timed_out)

    def _why_silent(self) -> str:
        status = self._process.returncode
        if self._timed_out:
            return f"it hung or was very slow, and was stopped after {self._limit:.0f} s"
        if status == 128 + signal.SIGKILL:
            return "it was killed, as happens when memory runs out"
        if status - 128 in signal.valid_signals():
            return f"it crashed ({signal.strsignal(status - 128)})"
        with open(os.path.join(self.folder, orders.LOG), errors="replace") as log:
            last = "".join(log.read().strip().splitlines()[-1:])
        return f"it left with status {status}" + (f" ({last[:200]})" if last else "")
