"""The recorder's few words to the user, on standard error."""

import contextlib
import sys


def say(message: str) -> None:
    line = "".join(c if c.isprintable() else " " for c in message)
    # The program may have closed the stream, and that must not become its problem.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"hotstep: {line}\n")
        sys.stderr.flush()
