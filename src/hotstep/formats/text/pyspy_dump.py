"""What `py-spy dump` prints: each thread's stack, innermost frame first."""

import re
from collections.abc import Iterator

from hotstep.formats.stack_tree import Site, function_frame
from hotstep.formats.text.dumps import Threads, dump_profile
from hotstep.formats.text.page import Found, Line, Margin, Page, squeezed
from hotstep.formats.text.rows import RowWalk
from hotstep.model.run import Run

_THREAD = re.compile(
    r'Thread (?:0x[0-9A-Fa-f]+|[0-9]+) \((?:active|idle)[^()]{0,20}\)(?:: "(.*)")?$'
)
_PROCESS = re.compile(r"Process [0-9]+: .*")
_FILE = re.compile(r"[./\\<]|:[0-9]+$")
_LOCALS = ("Arguments:", "Locals:")


def pyspy_site(text: str) -> Site | None:
    """From `name (file:line)`, where the line may be absent."""
    name, _, place = text.partition(" (")
    if not place.endswith(")") or not _FILE.search(place := place[:-1]):
        return None
    file, _, line = place.rpartition(":")
    if file and re.fullmatch("[0-9]{1,9}", line):
        return Site(function_frame(name, file), int(line))
    return Site(function_frame(name, place))


def find(page: Page) -> Iterator[Found]:
    floor = 0
    for line in page.anchors("(active", "(idle"):
        text = squeezed(line.text)
        if line.position >= floor and (heading := _THREAD.search(text)):
            walk = RowWalk(page, line.position, "dump")
            threads = _read_threads(walk, Margin(text[: heading.start()]))
            if threads:
                run = Run("py-spy dump", title=_title(page, line, floor))
                yield Found(line.position, dump_profile(threads, run, walk.notes()))
            floor = walk.end


def _read_threads(walk: RowWalk, margin: Margin) -> Threads:
    threads: dict[str, tuple[str, list[Site]]] = {}
    sites: list[Site] = []
    in_locals = False
    for line in walk:
        text = margin.strip(squeezed(line.text))
        if heading := _THREAD.match(text):
            identity = text.partition(" (")[0]
            if identity in threads:  # the next dump of the same process
                break
            sites = []
            threads[identity] = heading[1] or identity, sites
        elif _PROCESS.match(text):
            break
        elif text in _LOCALS or (in_locals and re.match(r"\w+: ", text)):
            in_locals = True
        elif site := pyspy_site(text):
            sites.append(site)
        else:
            continue
        walk.take(line)
    return [(name, sites[::-1]) for name, sites in threads.values() if sites]


def _title(page: Page, first: Line, floor: int) -> str:
    for line in page.lines_before(first.position, 3):
        if process := _PROCESS.search(squeezed(line.text)):
            return process[0][:100]
    return page.title(first.position, floor)
