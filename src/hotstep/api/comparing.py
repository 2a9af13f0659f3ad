"""Says what changed between two profiles."""

import os
from collections.abc import Sequence

from hotstep import formats
from hotstep.api.result import Profile
from hotstep.api.table import Table
from hotstep.errors import HotstepError
from hotstep.model import profile as model
from hotstep.render.progress import ReadingProgress
from hotstep.views import diff as views

Source = str | os.PathLike[str] | Profile


def diff(
    before: Source | Sequence[Source],
    after: Source | Sequence[Source],
    by: str | None = None,
    *,
    limit: int | None = None,
) -> Table:
    """What changed, largest first, and whether it stands clear of noise.

    Each side is a profile or a path, or a folder or list of them: repeats, ranks or both. `by` is
    modules, functions, ops, kernels, lines or classes; without it, the first that both sides have.
    """
    views.check_name(by)
    if limit is not None and (not isinstance(limit, int) or limit < 0):
        raise HotstepError(f"limit is {limit!r}; give a whole number, 0 or more")
    names = _name(before, "the profile before"), _name(after, "the profile after")
    return Table(views.diff(profiles_of(before), profiles_of(after), by, limit=limit, names=names))


def profiles_of(side: Source | Sequence[Source]) -> list[model.Profile]:
    """One for each file, since the spread between them is the measure of noise."""
    profiles = []
    with ReadingProgress() as progress:
        for source in side if isinstance(side, list | tuple) else [side]:
            if isinstance(source, Profile):
                profiles.append(source.data)
            elif isinstance(source, str | os.PathLike):
                profiles += formats.read(source, progress)
            else:
                kind = type(source).__name__
                raise HotstepError(f"a {kind} cannot be compared; give a path or a Profile")
    if not profiles:
        raise HotstepError("one side is empty; give a path or a Profile")
    return profiles


def _name(side: object, otherwise: str) -> str:
    return str(os.fspath(side)) if isinstance(side, str | os.PathLike) else otherwise
