"""Tells a fault of hotstep's from an exception that only passed through it."""

import signal
import sys
from types import TracebackType

from hotstep.model.own_code import is_hotstep
from hotstep.record.classify.roles import Author, author_of

_OUR_ERRORS_FROM = {*sys.stdlib_module_names, "hotstep", "torch", "numpy", "msgspec", "rich"}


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


class ignoring:
    """As contextlib.suppress, but a signal handler's TimeoutError is not taken for our OSError."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        return isinstance(error, self._kinds) and not is_programs(error)


def without_our_frames(error: BaseException) -> TracebackType | None:
    """Takes hotstep's frames off the start of its traceback, and returns what is left."""
    trace = error.__traceback__
    while trace and is_hotstep(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    error.__traceback__ = trace
    return trace
