"""Opens saved profiles."""

import os
from itertools import chain

from hotstep import formats
from hotstep.api.result import Profile
from hotstep.errors import HotstepError
from hotstep.render.progress import ReadingProgress


def load(*paths: str | os.PathLike[str]) -> Profile:
    """Opens a profile in any format that hotstep reads.

    A path is a file, a gzip of one, a folder, `FILE#2` for the second of several profiles in one
    text, or `-` for standard input. Several files become one profile: the ranks of a job are
    summed, and the repeats of a program are averaged.
    """
    if not paths:
        raise HotstepError("nothing to load; give the path of a profile")
    with ReadingProgress() as progress:
        profiles = (profile for path in paths for profile in formats.read_each(path, progress))
        first, second = next(profiles), next(profiles, None)
        if second is None:
            return Profile(first, paths)
        from hotstep.model.merge import merge  # only several files need it

        return Profile(merge(chain([first, second], profiles)), paths)
