"""What the program and the writer say to each other, once at the start and once at the end."""

from typing import TYPE_CHECKING, NamedTuple

from hotstep.model.run import Run
from hotstep.pending import Process
from hotstep.record.spool.destination import Destination

if TYPE_CHECKING:
    from hotstep.model.profile import Profile


class Plan(NamedTuple):
    program: Process
    destination: Destination
    run: Run  # as much as is known before it starts
    summary_module: str | None  # has `summary_text(profile, path, screen)`


class Screen(NamedTuple):
    """The program's standard error."""

    encoding: str
    terminal_width: int | None  # None if it is no terminal


class Request(NamedTuple):
    """The recording has ended."""

    notes: tuple[str, ...] = ()
    wants_profile: bool = False
    screen: Screen | None = None  # for a summary
    is_launcher: bool = False  # it started ranks
    is_hurried: bool = False  # it was interrupted or failed, so nothing slow may delay its end


class Reply(NamedTuple):
    profile: "Profile | None" = None
    saved_as: str | None = None
    stream: bytes = b""  # the file, if the destination is a stream that only the program can reach
    summary: str = ""
    warnings: tuple[str, ...] = ()
