"""The one recording that a process can have at a time."""

import os
from typing import TYPE_CHECKING

from hotstep.errors import HotstepError
from hotstep.record import marks
from hotstep.record.messages import say
from hotstep.record.options import Options
from hotstep.record.recorders import create_recorder

if TYPE_CHECKING:
    from hotstep.model.profile import Profile

_current: "Session | None" = None


class Session:
    """Records from `start` to `stop`, and saves to `output` if there is one."""

    def __init__(self, options: Options, title: str, output: str | None) -> None:
        if _current is not None:
            raise HotstepError(
                "hotstep is already recording this process; use either `hotstep run` or one "
                "hotstep.profile() at a time, and hotstep.label() to mark a part"
            )
        self.output = output
        self.recorder = create_recorder(options, title)

    @property
    def is_live(self) -> bool:
        """False once stopped, and in a forked child."""
        return _current is self

    def start(self) -> None:
        global _current
        self.recorder.start()
        _current, marks.listening = self, self.recorder

    def stop(self, error: BaseException | None) -> "Profile | None":
        """None, after a message, if a fault of ours has lost the profile."""
        global _current
        _current = marks.listening = None
        try:
            return self.recorder.stop(error)
        except Exception as fault:
            say(f"the profile is lost, after a fault in hotstep ({fault!r}); please report it")
            return None

    def save(self, profile: "Profile") -> bool:
        """Whether there is now a file. A failure is reported, and never raised in the program."""
        from hotstep.formats import hotstep_file

        if self.output is None:
            return False
        try:
            hotstep_file.write(profile, self.output)
        except HotstepError as error:
            say(str(error))
            return False
        return True


def _forget_in_child() -> None:
    global _current
    if _current is not None:
        _current.recorder.abandon()
    _current = marks.listening = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
