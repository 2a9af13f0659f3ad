"""What a session needs of a recorder, and the choice of one."""

from typing import TYPE_CHECKING, Protocol

from hotstep.record.marks import Listening
from hotstep.record.native_recorder import NativeRecorder
from hotstep.record.options import Options

if TYPE_CHECKING:
    from hotstep.model.profile import Profile


class Recorder(Listening, Protocol):
    def start(self) -> None: ...

    def snapshot(self) -> "Profile":
        """The profile so far. Any thread may ask, from hotstep's own code."""

    def stop(self, error: BaseException | None) -> "Profile":
        """`error` is what the program raised, if anything."""

    def abandon(self) -> None:
        """Undoes `start` in a forked child, and measures nothing."""

    def leave_thread(self) -> None:
        """Records nothing more on the calling thread."""

    def lend_stack(self, frames: int) -> None:
        """Keeps so many of hotstep's own frames from counting towards the recursion limit."""


def create_recorder(options: Options, title: str) -> Recorder:
    return NativeRecorder(options, title)
