"""Starts trials, each a contained process, and reads what they leave."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from hotstep import formats
from hotstep.errors import HotstepError
from hotstep.model.profile import Profile
from hotstep.tuning import launcher
from hotstep.tuning.launcher import Choice, Program
from hotstep.tuning.trial import guards, orders
from hotstep.tuning.trial.orders import Orders, Report

_POLL_SECONDS = 0.05
# A loader's workers hang if the path of their socket, in the trial's folder, passes 107 bytes.
_LONGEST_PARENT = 40


@dataclass
class Outcome:
    report: Report  # with `error` if it failed
    seconds: float  # that the whole process took
    timed_out: bool = False


class Runner:
    """A context manager. Everything that trials write lies in its folder, and goes with it."""

    def __init__(self, program: Program, launcher_path: str) -> None:
        self._program, self._launcher_path = program, os.path.abspath(launcher_path)

    def __enter__(self) -> "Runner":
        parent = os.path.realpath(tempfile.gettempdir())
        if len(os.fsencode(parent)) > _LONGEST_PARENT and os.access("/tmp", os.W_OK):
            parent = os.path.realpath("/tmp")
        self._folder = tempfile.mkdtemp(prefix="hotstep-", dir=parent)
        # Shared between trials, so that a model is compiled once.
        self._compiled = os.path.join(self._folder, "compiled")
        os.mkdir(self._compiled)
        return self

    def __exit__(self, *_: object) -> None:
        _remove(self._folder)

    def trial(self, choices: Sequence[Choice], asked: Orders, limit: float) -> Outcome:
        text = launcher.source(self._program, self._launcher_path, choices)
        asked = replace(asked, launcher=text, arguments=self._program.arguments)
        began = time.monotonic()
        with self._run(asked, limit) as (folder, status):
            report = orders.read_report(folder) or Report(error=_why_silent(folder, status, limit))
        return Outcome(report, time.monotonic() - began, timed_out=status is None)

    def profile(self, steps: int, limit: float) -> Profile | None:
        """By `hotstep run`, which may add to its own cache."""
        program, output = self._program, os.path.join(self._compiled, "profile.hotstep")
        words = ["run", "-o", output, "--stop-after", str(steps)]
        words += ["-m"] if program.is_module else []
        words += ["--", program.target, *program.arguments]
        usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hotstep")
        cache = os.path.realpath(os.environ.get("HOTSTEP_CACHE") or os.path.expanduser(usual))
        with suppress(OSError):
            os.makedirs(cache, mode=0o700, exist_ok=True)
        asked = Orders(arguments=words, writable=[cache])
        with self._run(asked, limit, HOTSTEP_CACHE=cache), suppress(HotstepError):
            return formats.read(output)[0]
        return None

    @contextmanager
    def _run(
        self, asked: Orders, limit: float, **variables: str
    ) -> Iterator[tuple[str, int | None]]:
        """Yields the trial's folder, and its status or None if it ran out of time."""
        folder = os.path.join(self._folder, "t")
        os.makedirs(os.path.join(folder, "tmp"))
        asked = replace(
            asked,
            cwd=os.getcwd(),
            launcher_path=self._launcher_path,
            writable=[*asked.writable, self._compiled],
        )
        orders.write(folder, orders.ORDERS, asked)
        variables |= {
            "TORCHINDUCTOR_CACHE_DIR": os.path.join(self._compiled, "inductor"),
            "TRITON_CACHE_DIR": os.path.join(self._compiled, "triton"),
        }
        with open(os.path.join(folder, orders.LOG), "wb") as log:
            process = subprocess.Popen(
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
                start_new_session=True,  # Ctrl-C is for `tune`, and not for the script's handlers
            )
        try:
            try:
                status = self._wait(process, folder, limit)
            finally:
                process.communicate()  # closes the pipe, which ends the trial
            yield folder, status
        finally:
            _remove(folder)

    def _wait(self, process: "subprocess.Popen[bytes]", folder: str, limit: float) -> int | None:
        deadline, status = time.monotonic() + limit, None
        while status is None and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(_POLL_SECONDS)
            if os.path.exists(os.path.join(folder, orders.RANKS)):
                raise starts_ranks(self._program)
        return status


def starts_ranks(program: Program) -> HotstepError:
    return HotstepError(
        f"{program.target}: it runs as several ranks, and tune times one process; tune it with"
        " one rank, and then start the launcher as you would the script"
    )


def _why_silent(folder: str, status: int | None, limit: float) -> str:
    if status is None:
        return f"it hung or was very slow, and was stopped after {limit:.0f} s"
    if status == 128 + signal.SIGKILL:
        return "it was killed, as happens when memory runs out"
    if status - 128 in signal.valid_signals():
        return f"it crashed ({signal.strsignal(status - 128)})"
    with open(os.path.join(folder, orders.LOG), errors="replace") as log:
        last = "".join(log.read().strip().splitlines()[-1:])
    return f"it left with status {status}" + (f" ({last[:200]})" if last else "")


def _remove(folder: str) -> None:
    """Links are removed and never followed. The script may have made folders read-only."""
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
