"""Tells a fault of hotstep's from an exception that only passed through it."""

import signal
from types import TracebackType

from hotstep.model.own_code import is_hotstep
from hotstep.record.classify.roles import Author, author_of

_OUR_ERRORS_FROM = ("builtins", "hotstep", "torch", "struct", "_pickle")


def is_programs(error: BaseException) -> bool:
    """Whether a signal handler raised it in a hook, or another thread sent it.

    One that is sent is given only as a class, so it has no message, or a class of the program's.
    """
    kind = type(error)
    if not issubclass(kind, Exception) or kind.__module__.partition(".")[0] not in _OUR_ERRORS_FROM:
        return True
    if not error.args and kind is not MemoryError:
        return True
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    handlers = [getattr(handler, "func", handler) for handler in handlers]  # functools.partial
    handlers_code = {getattr(handler, "__code__", None) for handler in handlers}
    trace = error.__traceback__
    while trace:
        code, trace = trace.tb_frame.f_code, trace.tb_next
        if code in handlers_code or author_of(code.co_filename) != Author.LIBRARY:
            return True
    return False


def without_our_frames(error: BaseException) -> TracebackType | None:
    """Takes hotstep's frames off the start of its traceback, and returns what is left."""
    trace = error.__traceback__
    while trace and is_hotstep(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    error.__traceback__ = trace
    return trace
