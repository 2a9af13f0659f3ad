"""Writes a profile as one HTML page."""

import os
from collections.abc import Sequence

from hotstep import atomic
from hotstep.api.comparing import Source, profiles_of
from hotstep.model import profile as model
from hotstep.model.merge import merge
from hotstep.render.report import page
from hotstep.render.report.changes import Changes


def report(
    profiles: Sequence[model.Profile],
    path: str | os.PathLike[str],
    against: Source | Sequence[Source] | None = None,
) -> None:
    """`profiles` are ranks or repeats. They come apart, since their spread measures the noise."""
    atomic.check_writable(path)
    name = os.fspath(against) if isinstance(against, str | os.PathLike) else "the profile before"
    changes = None if against is None else Changes(profiles_of(against), profiles, name)
    atomic.write_atomically(path, page(merge(profiles), changes).encode())
