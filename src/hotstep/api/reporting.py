"""Writes a profile as one HTML page."""

import os
from collections.abc import Sequence
from contextlib import suppress

from hotstep import atomic
from hotstep.api.comparing import Source, profiles_of
from hotstep.errors import HotstepError
from hotstep.model import profile as model
from hotstep.model.merge import merge
from hotstep.model.table import Table
from hotstep.render.report import page
from hotstep.views.diff import diff
from hotstep.views.diff.aspects import ASPECTS


def report(
    profiles: Sequence[model.Profile],
    path: str | os.PathLike[str],
    against: Source | Sequence[Source] | None = None,
) -> None:
    """`profiles` are ranks or repeats. They come apart, since their spread measures the noise."""
    atomic.check_writable(path)
    changes = {} if against is None else _changes(against, profiles)
    atomic.write_atomically(path, page(merge(profiles), changes).encode())


def _changes(
    against: Source | Sequence[Source], after: Sequence[model.Profile]
) -> dict[str, Table]:
    before = profiles_of(against)
    name = os.fspath(against) if isinstance(against, str | os.PathLike) else "the profile before"
    first = diff(before, after, names=(name, "this profile"))
    changes = {first.beside["by"]: first}
    for view in ASPECTS:
        if view not in changes:
            with suppress(HotstepError):  # one side lacks this view
                changes[view] = diff(before, after, view)
    return changes
