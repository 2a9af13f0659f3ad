"""One `tune`, from the request to the launcher."""

import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from hotstep.atomic import check_writable, write_atomically
from hotstep.errors import HotstepError
from hotstep.model.table import Table
from hotstep.tuning import launcher, result
from hotstep.tuning.changes import CHANGES
from hotstep.tuning.changes.change import LOWER_PRECISION, Change
from hotstep.tuning.launcher import Program
from hotstep.tuning.runner import Runner, starts_ranks
from hotstep.tuning.search import Attempt, Search
from hotstep.tuning.trial import landlock
from hotstep.tuning.trials import BASELINE, Trials

_UNGUARDED = (
    "This kernel has no Landlock, so what native code or other programs write is not held back."
)


def tune(
    program: Program,
    output: str | None,
    budget: float,
    *,
    exact: bool = False,
    only: Collection[str] = (),
    skip: Collection[str] = (),
    say: Callable[[str], None] = lambda _: None,
    changes: Sequence[Change] = CHANGES,
) -> Table:
    attempts = [Attempt(change) for change in changes]
    wanted = _wanted(attempts, exact, only, skip)
    _check(program)
    path = _launcher_path(program, output)
    notes = [] if landlock.version() else [_UNGUARDED]
    say(
        f"{program.target} will run many times, a few steps each, for up to {budget:.0f} s."
        f" {notes[0] if notes else 'What it writes to files is thrown away.'}"
    )
    with _signals_as_interrupts(), Runner(program, path) as runner:
        trials = Trials(program, runner, budget, lambda text: say(f"{trials.spent:4.0f} s  {text}"))
        search = Search(trials, attempts)
        try:
            trials.scout()
            search.run(wanted, insist=bool(only))
        except KeyboardInterrupt:
            if BASELINE not in trials.runs:
                raise
            notes.append("The search was interrupted. This is the best that it had proved.")
        search.withdraw_if_refuted()
    if output is None:  # another tune may have taken the name meanwhile
        path = _launcher_path(program, None)
    table = result.build(search, trials, program.target, path, notes)
    text = launcher.source(program, path, list(search.best), result.headline(table))
    write_atomically(path, text.encode())
    return table


def _wanted(
    attempts: list[Attempt], exact: bool, only: Collection[str], skip: Collection[str]
) -> list[Attempt]:
    known = [attempt.change.name for attempt in attempts]
    for name in (*only, *skip):
        if name not in known:
            raise HotstepError(f"there is no change {name!r}; choose from {', '.join(known)}")
    wanted = []
    for attempt, name in zip(attempts, known, strict=True):
        if name in skip:
            attempt.reason = "it is named by --skip"
        elif only and name not in only:
            attempt.reason = "it is not named by --only"
        elif exact and attempt.change.numerics == LOWER_PRECISION:
            attempt.reason = "it lowers the precision, which --exact leaves out"
        else:
            attempt.reason = "the search ended before its turn"
            wanted.append(attempt)
    return wanted


def _check(program: Program) -> None:
    if sys.platform != "linux":
        raise HotstepError("tune contains its trials with Linux's means; run it on Linux")
    if not program.is_module and not os.path.exists(program.target):
        raise HotstepError(
            f"{program.target}: there is no such file; name a Python script, or a module with -m"
        )
    if os.environ.get("WORLD_SIZE", "") not in ("", "0", "1"):
        raise starts_ranks(program)


def _launcher_path(program: Program, output: str | None) -> str:
    if output is None:
        numbers = itertools.chain([""], (f"_{n}" for n in itertools.count(2)))
        names = (f"{program.name}_tuned{number}.py" for number in numbers)
        output = next(name for name in names if not os.path.lexists(name))
    elif all(map(os.path.isfile, (output, program.target))) and os.path.samefile(
        output, program.target
    ):
        raise HotstepError(f"{output}: the launcher would replace the script; choose another path")
    check_writable(output)
    return output


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """A scheduler's SIGTERM or a closed terminal ends the search as Ctrl-C does."""
    numbers = [signal.SIGTERM, signal.SIGHUP]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
