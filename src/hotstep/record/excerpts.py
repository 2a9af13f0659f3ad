"""Chooses the source lines that a profile keeps. People share profiles, so it keeps few."""

import re

from hotstep.model.frames import Frame, Kind
from hotstep.model.profile import Profile
from hotstep.record.roles import Author, author_of
from hotstep.record.sources import Sources

_LONGEST_EXCERPT = 300
_LOOP = re.compile(r"\s*(async\s+)?(for|while)\b")


def excerpts_for(profile: Profile, sources: Sources) -> dict[str, dict[int, str]]:
    """Each line that made a call, from the start of its loops, or in user code of its function."""
    nodes = profile.nodes
    caller = nodes.of_parent(nodes.nearest(profile.is_kind(Kind.PYTHON, Kind.SCRIPT)))
    known = (caller >= 0) & (nodes.line > 0)
    pairs = set(zip(nodes.frame[caller[known]].tolist(), nodes.line[known].tolist(), strict=True))
    places: set[tuple[str, int]] = set()
    for index, line in pairs:
        frame = profile.frames[index]
        first = max(_first_line(frame, line, sources), line - _LONGEST_EXCERPT)
        places.update((frame.file, number) for number in range(first, line + 1))
    return sources.excerpts(places)


def _first_line(frame: Frame, line: int, sources: Sources) -> int:
    author = author_of(frame.file)
    if author == Author.LIBRARY:
        return line
    if author == Author.USER and frame.line and frame.name != "<module>":
        return min(frame.line, line)
    text, first, indent = sources.read(frame.file), line, None
    for number in range(min(line, len(text)), max(frame.line - 1, 0, line - _LONGEST_EXCERPT), -1):
        code = text[number - 1].lstrip()
        depth = len(text[number - 1]) - len(code)
        if code and not code.startswith(("#", ")", "]")) and (indent is None or depth < indent):
            indent = depth
            first = number if _LOOP.match(code) else first
        if indent == 0:
            break
    return first
