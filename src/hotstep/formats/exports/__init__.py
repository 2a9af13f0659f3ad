"""Writes a profile for another viewer. An exporter is a module with `pieces(profile)`.

It yields the file a piece at a time: written out in full, the stacks of a deep tree can be
thousands of times larger than the profile.
"""

from collections.abc import Iterator
from importlib import import_module

from hotstep.errors import HotstepError
from hotstep.model.profile import Profile

EXPORTS = {
    "pstats": "functions and their callers, for pstats, SnakeViz and gprof2dot",
    "speedscope": "flame graphs, one a thread, for speedscope",
    "pprof": "calls, host time and device time, for `go tool pprof`",
    "folded": "a stack and its nanoseconds on each line, for flamegraph.pl",
    "perfetto": "the slowest and a typical step as timelines, for Perfetto",
}


def pieces(profile: Profile, to: str) -> Iterator[bytes]:
    if to not in EXPORTS:
        raise HotstepError(f"there is no export {to!r}; choose one of {', '.join(EXPORTS)}")
    exported: Iterator[bytes] = import_module(f"{__name__}.{to}").pieces(profile)
    return exported
