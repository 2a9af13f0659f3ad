"""`hotstep run`: records a program for the rest of this process's life."""

import atexit
import contextlib
import itertools
import os
import sys

from hotstep.atomic import check_writable
from hotstep.errors import HotstepError
from hotstep.record.messages import say
from hotstep.record.options import Options
from hotstep.record.program import Program, report_uncaught
from hotstep.record.session import Session


def run(program: Program, options: Options, output: str | None) -> int:
    """Returns or raises what makes the process end as it would under `python`."""
    output = output or _unused_name(program.name)
    check_writable(output)
    session = Session(options, program.title, os.path.abspath(output))
    # Registered first, this runs last: after the program's threads and its own exit handlers.
    atexit.register(_finish, session, program, output)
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


def _unused_name(name: str) -> str:
    numbered = (f"{name}-{number}.hotstep" for number in itertools.count(2))
    names = itertools.chain([f"{name}.hotstep"], numbered)
    return next(name for name in names if not os.path.lexists(name))


def _finish(session: Session, program: Program, output: str) -> None:
    if not session.is_live:
        return
    with program.out_of_the_way():
        if not (profile := session.stop(program.error)):
            return
        saved = session.save(profile)
        from hotstep.api.result import Profile

        # The program may have closed either stream.
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        with contextlib.suppress(OSError, ValueError, AttributeError):
            Profile(profile, output if saved else ()).summary().print(sys.stderr)
        if saved:
            say(f"saved {output}")
    if isinstance(program.error, KeyboardInterrupt):
        # Running source text, as any dataclass does, makes CPython forget that it was interrupted.
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
