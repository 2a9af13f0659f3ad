"""Profiles that were printed, wherever they were pasted: in a log, a web page or a comment.

A finder is a function from a Page to what it finds there.
"""

from dataclasses import replace
from itertools import islice

from hotstep.formats import limits
from hotstep.formats.source import Source
from hotstep.formats.text import (
    folded,
    function_table,
    name_list,
    operator_table,
    pyspy_dump,
    tracebacks,
)
from hotstep.formats.text.markup import plain_text
from hotstep.formats.text.page import Page
from hotstep.model.profile import Profile

# What one group finds is numbered in the order of the text, and ahead of the next group's, so that
# a warning's traceback does not hide the table that follows it.
FINDERS = (
    (function_table.find, operator_table.find, folded.find),
    (pyspy_dump.find, tracebacks.find),
)
# These have no heading to know them by, so they are tried only when nothing else is found.
LAST_RESORTS = (function_table.find_without_heading, name_list.find)


def recognises(source: Source) -> bool:
    """Anything but binary. A few NULs are allowed: logs from a crashed machine have them."""
    head = source.head_text.replace("\0", "")
    controls = sum(head.count(chr(code)) for code in (*range(1, 7), *range(14, 27)))
    return bool(head) and controls <= len(head) // 50


def read(source: Source) -> list[Profile]:
    page = Page(plain_text(source.text), source)
    profiles: list[Profile] = []
    for group in FINDERS:
        found = [each for find in group for each in islice(find(page), limits.MAX_PROFILES + 1)]
        profiles += [each.profile for each in sorted(found, key=lambda each: each.position)]
    for find in LAST_RESORTS:
        profiles = profiles or [each.profile for each in islice(find(page), limits.MAX_PROFILES)]
    if len(profiles) > limits.MAX_PROFILES:
        note = f"Only the first {limits.MAX_PROFILES:,} profiles of this text were read."
        return [replace(p, notes=[*p.notes, note]) for p in profiles[: limits.MAX_PROFILES]]
    return profiles
