"""The stacks view of the running program."""

import inspect
import sys

from hotstep.api.result import Profile
from hotstep.api.table import Table
from hotstep.model.builder import Builder
from hotstep.model.frames import Kind
from hotstep.model.run import Run

_STARTS_PROGRAM = "hotstep.record.processes.program"


def stack() -> Table:
    """The stacks view of the caller's stack, now: `assert hotstep.stack().depth < 200`."""
    builder, frames = Builder(()), []
    frame = inspect.currentframe()
    # Under `hotstep run`, what lies beyond the frame that started the program is not its own.
    while frame is not None and frame.f_globals.get("__name__") != _STARTS_PROGRAM:
        code = frame.f_code
        place = code.co_qualname, code.co_filename, code.co_firstlineno
        frames.append(builder.frame(Kind.PYTHON, *place))
        frame = frame.f_back
    builder.thread()
    run = Run("stack", recursion_limit=sys.getrecursionlimit())
    return Profile(builder.build(run, deepest=frames[::-1])).stacks()
