"""The summary that `hotstep run` prints. The writer makes it, and the program only passes it on."""

import io
import os

from hotstep.api.result import Profile
from hotstep.model import profile as model
from hotstep.record.spool.requests import Screen


class _StandIn(io.TextIOWrapper):
    """For the program's standard error, which this process does not hold."""

    is_terminal = False

    def isatty(self) -> bool:
        return self.is_terminal


def summary_text(profile: model.Profile, path: str | None, screen: Screen) -> str:
    stream = _StandIn(written := io.BytesIO(), screen.encoding)
    if screen.terminal_width:
        stream.is_terminal, os.environ["COLUMNS"] = True, str(screen.terminal_width)
    Profile(profile, path or ()).summary().print(stream)
    return written.getvalue().decode(screen.encoding)
