"""Profiles that were printed, wherever they were pasted: in a log, a web page or a comment.

A finder is a function from a Page to what it finds there.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from hotstep.formats import foreign, limits
from hotstep.formats.source import Source
from hotstep.formats.text import (
    folded,
    function_table,
    lightning_report,
    line_profiler,
    name_list,
    nsys_summary,
    operator_table,
    pyspy_dump,
    tracebacks,
)
from hotstep.formats.text.markup import plain_text
from hotstep.formats.text.page import Found, Page
from hotstep.model.profile import Profile

TIMED = (
    function_table.find,
    operator_table.find,
    lightning_report.find,
    line_profiler.find,
    nsys_summary.find,
    folded.find,
)
# Numbered after those, so that a warning's traceback does not hide the table that follows it.
DUMPS = (pyspy_dump.find, tracebacks.find)
# These have no heading to know them by, so they are tried only when nothing else is found.
LAST_RESORTS = (function_table.find_without_heading, name_list.find)


def recognises(source: Source) -> bool:
    """Anything but binary. A few NULs are allowed: logs from a crashed machine have them."""
    head = source.head_text.replace("\0", "")
    controls = sum(head.count(chr(code)) for code in (*range(1, 7), *range(14, 27)))
    return bool(head) and controls <= len(head) // 50


def read(source: Source) -> list[Profile]:
    foreign.refuse_document(source)
    page = Page(plain_text(source.text), source)
    profiles = _find_all(page, TIMED)
    other = None if profiles else foreign.printed_in(page.text)
    profiles += _find_all(page, DUMPS)
    if other and not profiles:
        raise other.refusal(source)
    if other:
        note = f"The text also holds {other.name}, which was not read; {other.remedy}."
        profiles = [replace(p, notes=[*p.notes, note]) for p in profiles]
    for find in LAST_RESORTS:
        profiles = profiles or [each.profile for each in islice(find(page), limits.MAX_PROFILES)]
    if len(profiles) > limits.MAX_PROFILES:
        note = f"Only the first {limits.MAX_PROFILES:,} profiles of this text were read."
        return [replace(p, notes=[*p.notes, note]) for p in profiles[: limits.MAX_PROFILES]]
    return profiles


def _find_all(page: Page, finders: Iterable[Callable[[Page], Iterator[Found]]]) -> list[Profile]:
    """In the order of the text."""
    found = [each for find in finders for each in islice(find(page), limits.MAX_PROFILES + 1)]
    return [each.profile for each in sorted(found, key=lambda each: each.position)]
