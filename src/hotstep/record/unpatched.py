"""The clock and the file system as they were before the program could patch them.

mock, freezegun and gevent do that.
"""

import posix as _posix
import time as _time
from types import SimpleNamespace
from typing import TYPE_CHECKING

__all__ = ["posix", "time"]

if TYPE_CHECKING:
    import posix
    import time
else:
    # Not globals of ours: freezegun replaces those too, in every module.
    posix, time = SimpleNamespace(**vars(_posix)), SimpleNamespace(**vars(_time))


def write_all(file: int, data: bytes) -> None:
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[posix.write(file, unwritten) :]
