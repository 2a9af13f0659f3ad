"""A stack printed as qualified names, one a line."""

import re
from collections.abc import Iterator
from itertools import groupby, islice

from hotstep.formats import limits
from hotstep.formats.stack_tree import Site
from hotstep.formats.text.dumps import dump_profile
from hotstep.formats.text.page import SEARCHED_LINES, Found, Line, Page, without_margin
from hotstep.model.frames import Frame, Kind
from hotstep.model.run import Run

_PART = r"(?:[^\W\d]\w*+|<\w++>)"
_NAME = re.compile(rf"{_PART}(?:\.{_PART})*+")
_METHOD = re.compile(r"(?:^|\.)_?[A-Z]\w*+\.[a-z_]|<(?:locals|module|lambda)>")
_FILE_OR_HOST = re.compile(r"\.(?:py|txt|md|rst|json|csv|png|jpg|pt|c|h|cpp|js|html|in|com|org)$")
_OUTERMOST_FIRST = re.compile(r"outermost first|(?:most recent call|innermost) last", re.I)
_FEWEST_NAMES = 3


def find(page: Page) -> Iterator[Found]:
    floor = 0
    for are_names, group in groupby(islice(page.lines(), SEARCHED_LINES), _is_name):
        lines = list(group)
        if not are_names or len(lines) < _FEWEST_NAMES:
            continue
        names = [_bare(line) for line in lines]
        title = page.title(lines[0].position, floor)
        if _is_stack(names, title):
            limits.require_at_most(len(names), limits.MAX_DEPTH, "frames in one stack")
            outer_first = names[0] == "<module>" or bool(_OUTERMOST_FIRST.search(title))
            sites = [Site(Frame(Kind.PYTHON, name)) for name in names[:: 1 if outer_first else -1]]
            note = (
                f"The list was read with its {'outer' if outer_first else 'inner'}most name first."
            )
            run = Run("list of names", title=title)
            yield Found(lines[0].position, dump_profile([("MainThread", sites)], run, [note]))
            floor = lines[-1].end


def _bare(line: Line) -> str:
    return without_margin(line.text).strip()


def _is_name(line: Line) -> bool:
    return bool(_NAME.fullmatch(_bare(line)))


def _is_stack(names: list[str], title: str) -> bool:
    """A list of words, files or hosts has the same form, and is no stack."""
    if 4 * sum(bool(_FILE_OR_HOST.search(name)) for name in names) > len(names):
        return False
    qualified = sum("." in name for name in names)
    return "stack" in title.lower() or 2 * qualified > len(names) or any(map(_METHOD.search, names))
