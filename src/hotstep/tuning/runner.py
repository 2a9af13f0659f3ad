"""Starts trials, each a contained process, and reads what they leave."""

import os
import shutil
import tempfile
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from hotstep import formats
from hotstep.errors import HotstepError
from hotstep.model.profile import Profile
from hotstep.tuning import launcher
from hotstep.tuning.launcher import Choice, Program
from hotstep.tuning.process import Outcome, TrialProcess
from hotstep.tuning.trial.orders import Orders

# A loader's workers hang if the path of their socket, in the trial's folder, passes 107 bytes.
_LONGEST_PARENT = 40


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
        return self.side_by_side([choices], asked, limit)[0]

    def side_by_side(
        self, sets: Sequence[Sequence[Choice]], asked: Orders, limit: float
    ) -> list[Outcome]:
        """A trial of each set. They start together, and then take turns. `limit` is for each."""
        texts = (launcher.source(self._program, self._launcher_path, each) for each in sets)
        asked = replace(asked, arguments=self._program.arguments)
        return self._run([replace(asked, launcher=text) for text in texts], limit)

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
        self._run([Orders(arguments=words, writable=[cache])], limit, HOTSTEP_CACHE=cache)
        with suppress(HotstepError):
            return formats.read(output)[0]
        return None

    def _run(self, trials: Sequence[Orders], limit: float, **variables: str) -> list[Outcome]:
        variables |= {
            "TORCHINDUCTOR_CACHE_DIR": os.path.join(self._compiled, "inductor"),
            "TRITON_CACHE_DIR": os.path.join(self._compiled, "triton"),
        }
        with ExitStack() as stack:
            processes = []
            for index, asked in enumerate(trials):
                folder = os.path.join(self._folder, str(index))
                os.makedirs(os.path.join(folder, "tmp"))
                stack.callback(_remove, folder)
                asked = replace(
                    asked,
                    cwd=os.getcwd(),
                    launcher_path=self._launcher_path,
                    writable=[*asked.writable, self._compiled],
                )
                processes.append(TrialProcess(folder, asked, limit, variables))
                stack.callback(processes[-1].end)
            waiting, cpu = deque(processes), -1
            while waiting:
                process = waiting.popleft()
                if process.take_turn(cpu):
                    waiting.append(process)
                cpu = process.cpu
            if any(process.starts_ranks for process in processes):
                raise starts_ranks(self._program)
            return [process.outcome() for process in processes]


def starts_ranks(program: Program) -> HotstepError:
    return HotstepError(
        f"{program.target}: it runs as several ranks, and tune times one process; tune it with"
        " one rank, and then start the launcher as you would the script"
    )


def _remove(folder: str) -> None:
    """Links are removed and never followed. The script may have made folders read-only."""
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
