"""What a view is, and what it can be asked."""

from collections.abc import Callable
from dataclasses import dataclass

from hotstep.model.notes import Topic
from hotstep.model.table import Row, Table
from hotstep.views.analysis.attribution import Attribution


@dataclass(frozen=True)
class Options:
    """The flags of `hotstep show`."""

    sort: str | None = None
    limit: int | None = None
    filter: str | None = None
    stack: int = 0
    shapes: bool = False
    own: tuple[str, ...] = ()
    focus: str | None = None
    raw: bool = False
    per_step: bool = False
    path: str | None = None  # the profile as a command line names it, quoted

    @property
    def reorders(self) -> bool:
        """Whether rows may have been parted from their neighbours."""
        return bool(self.sort or self.filter)


@dataclass(frozen=True)
class View:
    """The module `hotstep.views.NAME` holds one of these as VIEW."""

    # Every row, in the view's own order. Also called when `lacks` gives a reason, on a source
    # that could have had the data. With per_step, the Attribution is Loop.attribution.
    # A view that covers neither that nor the whole run says so in Table.covers.
    build: Callable[[Attribution, Options], Table]
    # Why this profile has nothing for the view, as a clause; None if it has something.
    lacks: Callable[[Attribution], str | None] = lambda attribution: None
    # What a screen shows of the table, once that is filtered, sorted and limited.
    screen: Callable[[Table, Attribution, Options], Table] | None = None
    takes: tuple[str, ...] = ()  # which of stack, shapes and focus it heeds
    topics: tuple[Topic, ...] = ()  # the notes that people are shown, besides the general ones
    # For the rows that a filter kept, the totals that are not plain sums.
    total: Callable[[Attribution, list[Row]], Row] | None = None
