"""The recorder's few words to the user, on standard error."""

import contextlib
import os
import sys

from hotstep.record.unpatched import write_all

_STANDARD_ERROR = 2

_is_pinned = False
_pinned_to: tuple[int, int] | None = None


def pin_standard_error() -> None:
    """From now on, messages go to what is standard error now, or nowhere.

    A program may close it and get the same descriptor for a file of its own.
    """
    global _is_pinned, _pinned_to
    _is_pinned, _pinned_to = True, _identity()


def say(message: str) -> None:
    show(f"hotstep: {''.join(c if c.isprintable() else ' ' for c in message)}\n")


def show(text: str) -> None:
    if _is_pinned and (_pinned_to is None or _identity() != _pinned_to):
        return
    stream = sys.__stderr__ if _is_pinned else sys.stderr
    # The program may have closed the stream, and that must not become its problem.
    with contextlib.suppress(OSError, ValueError):
        if stream is not None and not _is_pinned:
            stream.write(text)
            stream.flush()
        elif stream is not None:
            # Text stuck in the stream's buffer would fail Python's last flush, with status 120.
            stream.flush()
            write_all(_STANDARD_ERROR, text.encode(stream.encoding, "backslashreplace"))


def _identity() -> tuple[int, int] | None:
    try:
        status = os.fstat(_STANDARD_ERROR)
    except OSError:
        return None
    return status.st_dev, status.st_ino
