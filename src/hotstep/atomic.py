"""Writes a file so that a reader, or a kill, finds the old one or the new one and never a part."""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress

from hotstep.errors import HotstepError

_REMEDIES = {
    errno.ENOENT: "create its folder, or choose another path",
    errno.ENOSPC: "free some space, or choose another path",
    errno.EISDIR: "name a file in it",
}


def write_atomically(path: str | os.PathLike[str], data: bytes | Iterable[bytes]) -> None:
    """Pieces are written as they come, so the whole need not fit in memory."""
    pieces = [data] if isinstance(data, bytes) else data
    try:
        if _is_stream(path):
            with open(path, "wb") as stream:
                stream.writelines(pieces)
            return
        target = _target(path)
        temporary = _beside(target)
        try:
            with open(temporary, "xb") as file:
                with suppress(OSError):  # a file that is replaced keeps its permissions
                    os.chmod(temporary, os.stat(target).st_mode & 0o777)
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _unwritable(path, error) from None


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raises what writing would, before the work that would be lost. It leaves nothing behind."""
    try:
        if not _is_stream(path):
            temporary = _beside(_target(path))
            open(temporary, "xb").close()
            os.unlink(temporary)
    except OSError as error:
        raise _unwritable(path, error) from None


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """A device or a pipe, such as /dev/stdout, is written to and must never be replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _target(path: str | os.PathLike[str]) -> str:
    target = os.path.realpath(path)
    if os.path.isdir(target) or os.fspath(path).endswith(os.sep):
        raise OSError(errno.EISDIR, "it is a folder")
    with suppress(FileNotFoundError):
        os.stat(target)  # fails if the name is too long
        if not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
    return target


def _beside(target: str) -> str:
    # Hidden, so that reading the folder meanwhile passes over it.
    return os.path.join(os.path.dirname(target), f".hotstep-{os.urandom(6).hex()}.tmp")


def _unwritable(path: str | os.PathLike[str], error: OSError) -> HotstepError:
    cause = (error.strerror or str(error)).lower()
    remedy = _REMEDIES.get(error.errno or 0, "choose another path")
    return HotstepError(f"{os.fspath(path)}: cannot be written ({cause}); {remedy}")
