"""Chooses the source lines that a profile keeps. People share profiles, so it keeps few."""

import functools
import io
import re
import tokenize
from collections.abc import Callable

from hotstep.model.frames import Frame, Kind
from hotstep.model.own_code import OwnCode
from hotstep.model.profile import Profile
from hotstep.record.spool.journal import Records
from hotstep.record.spool.records import SourceText

_LONGEST_EXCERPT, _LONGEST_LINE = 300, 500
_LOOP = re.compile(r"\s*(async\s+)?(for|while)\b")


def excerpts_for(profile: Profile, records: Records) -> dict[str, dict[int, str]]:
    """Each line that made a call, from the start of its loops, or in user code of its function."""
    nodes = profile.nodes
    caller = nodes.of_parent(nodes.nearest(profile.is_kind(Kind.PYTHON, Kind.SCRIPT)))
    known = (caller >= 0) & (nodes.line > 0)
    pairs = set(zip(nodes.frame[caller[known]].tolist(), nodes.line[known].tolist(), strict=True))
    users, own = dict(records.all(SourceText)), OwnCode(profile.run.library_roots)
    read = functools.cache(lambda file: _lines(file, users.get(file)))
    places: set[tuple[str, int]] = set()
    for index, line in pairs:
        frame, first = profile.frames[index], line
        if frame.file in users and frame.line and frame.name != "<module>":
            first = min(frame.line, line)
        elif frame.file in own:
            first = _start_of_loops(frame, line, read)
        numbers = range(max(first, line - _LONGEST_EXCERPT), line + 1)
        places.update((frame.file, number) for number in numbers)
    excerpts: dict[str, dict[int, str]] = {}
    for file, line in sorted(places):
        if 0 < line <= len(lines := read(file)):
            excerpts.setdefault(file, {})[line] = lines[line - 1].rstrip()[:_LONGEST_LINE]
    return excerpts


def _lines(file: str, kept: bytes | None) -> list[str]:
    """Of the text that the program kept, or else of the file as it is now."""
    try:
        with open(file, "rb") if kept is None else io.BytesIO(kept) as source:
            encoding, _ = tokenize.detect_encoding(source.readline)
            source.seek(0)
            return io.StringIO(source.read().decode(encoding), newline=None).readlines()
    except (OSError, SyntaxError, ValueError):
        return []


def _start_of_loops(frame: Frame, line: int, read: Callable[[str], list[str]]) -> int:
    text, first, indent = read(frame.file), line, None
    for number in range(min(line, len(text)), max(frame.line - 1, 0, line - _LONGEST_EXCERPT), -1):
        code = text[number - 1].lstrip()
        depth = len(text[number - 1]) - len(code)
        if code and not code.startswith(("#", ")", "]")) and (indent is None or depth < indent):
            indent = depth
            first = number if _LOOP.match(code) else first
        if indent == 0:
            break
    return first
