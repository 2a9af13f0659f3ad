"""Writes a profile for another viewer. An exporter is a module with `render(profile) -> bytes`."""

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


def render(profile: Profile, to: str) -> bytes:
    if to not in EXPORTS:
        raise HotstepError(f"there is no export {to!r}; choose one of {', '.join(EXPORTS)}")
    rendered: bytes = import_module(f"{__name__}.{to}").render(profile)
    return rendered
