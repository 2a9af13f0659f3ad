"""`hotstep run`: records a program for the rest of this process's life."""

import atexit
import contextlib
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from hotstep.errors import HotstepError
from hotstep.record import own_imports
from hotstep.record.destination import SUFFIX, Destination
from hotstep.record.messages import say
from hotstep.record.options import Options
from hotstep.record.program import Program, report_uncaught
from hotstep.record.session import Session
from hotstep.record.started_ranks import StartedRanks

if TYPE_CHECKING:
    from hotstep.model.profile import Profile

_FRAMES_TO_SAVE = 200  # the program may have lowered the recursion limit


def run(program: Program, options: Options, output: str | None) -> int:
    """Returns or raises what makes the process end as it would under `python`."""
    destination = Destination(output or program.name + SUFFIX, must_be_new=not output)
    destination.find_rank()
    destination.check()
    return run_in(Session(options, program.title, destination), destination, program)


def run_in(session: Session, destination: Destination, program: Program) -> int:
    ranks = StartedRanks(session, destination, f"{__package__}.started_rank")
    # Registered first, this runs last: after the program's threads and its own exit handlers.
    atexit.register(_at_exit, session, destination, program, ranks)
    try:
        program.load()
        program.run(session)
    except SystemExit:
        raise
    except BaseException as error:
        if isinstance(error, HotstepError) and not session.is_live:
            raise
        program.error = error
        report_uncaught(error)
        if isinstance(error, KeyboardInterrupt):
            # Left uncaught, it makes Python end by SIGINT, which is what a shell expects.
            sys.excepthook = lambda *_: None
            raise
        return 1
    return 0


def finish(
    session: Session,
    destination: Destination,
    error: BaseException | None,
    ending: str | None,
    is_launcher: bool = False,
) -> None:
    """Saves, and prints unless another rank does. `ending` is how it failed, if it did."""
    if not session.is_live:
        return
    with session.stopping(error) as profile, own_imports.exclusively():
        if profile is None:
            return
        # It only waited for its ranks, and its file would count as one more of them.
        if is_launcher and destination.rank is None and not profile.run.steps:
            return destination.discard()
        if ending:
            profile = replace(profile, notes=[*profile.notes, f"The program ended with {ending}."])
        saved = session.save(profile)
    if sys.stderr and not destination.rank:
        with own_imports.exclusively():
            _print(profile, destination, saved)


def _at_exit(
    session: Session, destination: Destination, program: Program, ranks: StartedRanks
) -> None:
    if not session.is_live:
        return
    session.recorder.lend_stack(_FRAMES_TO_SAVE)
    error = program.error
    ending = None if error is None else type(error).__name__
    # By now the program's sys.stderr may be a closed log, or its standard output.
    with contextlib.redirect_stderr(sys.__stderr__):
        finish(session, destination, error, ending, ranks.were_started)
        for failure in ranks.failures():
            say(failure)
    if isinstance(error, KeyboardInterrupt):
        # Running source text, as any dataclass does, makes CPython forget that it was interrupted.
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _print(profile: "Profile", destination: Destination, saved: bool) -> None:
    from hotstep.api import result

    # The program may have closed either stream.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    try:
        result.Profile(profile, destination.shown if saved else ()).summary().print(sys.stderr)
    except Exception as fault:
        say(f"the summary could not be printed ({fault!r})")
    if saved:
        say(f"saved {destination.shown}")
    if saved and destination.rank is not None:
        say(f"that is rank 0; for all: hotstep show {destination.every_rank} --by ranks")
