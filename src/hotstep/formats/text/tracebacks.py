"""Stacks as Python, faulthandler, IPython and pytest print them."""

import re
from collections.abc import Iterator

from hotstep.formats import limits
from hotstep.formats.stack_tree import Site
from hotstep.formats.text.dumps import Threads, dump_profile
from hotstep.formats.text.page import Found, Line, Page, squeezed, without_margin
from hotstep.model.frames import Frame, Kind
from hotstep.model.run import Run

_FILE, _LINE = r"(?P<file>[^\"]{1,4096}?)", r"(?P<line>[0-9]{1,9})"
_FAULTHANDLER = re.compile(rf'File "{_FILE}", line (?:{_LINE}|\?+) in (?P<name>\S+)')
_FRAMES = (
    re.compile(rf'File "{_FILE}", line (?:{_LINE}|None|-1), in (?P<name>\S+)'),
    _FAULTHANDLER,
    re.compile(rf"File {_FILE}:{_LINE}(?:, in (?P<name>[^\s(]+)|$)"),  # IPython
    re.compile(rf"(?P<file>Cell In ?\[[0-9]+\]),? line {_LINE}(?:, in (?P<name>[^\s(]+))?"),
    re.compile(rf"(?P<file>\S+\.py):{_LINE}: in (?P<name>\S+)$"),  # pytest
)
_SIGNS = ('File "', "Cell In", ".py:")
_REPEATED = re.compile(r"\[Previous line repeated ([0-9]{1,12}) more times?\]")
_THREAD = re.compile(r"(?:Current thread|Thread) 0x[0-9a-f]+(?: \[[^\]]{0,80}\])?")
_HEADING = "(most recent call "
_EXCEPTION = re.compile(r"(?:E )?([\w.]{0,200}(?:Error|Exception|Interrupt|Exit|Warning)(?:: .*)?)")
# Lines of source and carets that may come between two frames.
_LONGEST_GAP = 30


def find(page: Page) -> Iterator[Found]:
    floor = 0
    for line in page.anchors(*_SIGNS):
        if line.position >= floor and _frame(_bare(line)):
            dump = _Dump(page, line)
            yield Found(line.position, dump_profile(dump.threads(), dump.run(floor), dump.notes))
            floor = dump.end


def _bare(line: Line) -> str:
    return squeezed(line.text[:10_000])


def _frame(text: str) -> re.Match[str] | None:
    start = max(text.find("File "), text.find("Cell In"))
    text = text[start:] if start >= 0 else without_margin(text)
    return next(filter(None, (pattern.match(text) for pattern in _FRAMES)), None)


class _Dump:
    """One traceback, or all the threads that faulthandler printed at once."""

    def __init__(self, page: Page, first: Line) -> None:
        self.end = first.position
        self.notes: list[str] = []
        self._page = page
        self._first = first
        self._stacks: dict[str, list[Site]] = {}
        self._frames = 0
        self._inner_first = False
        self._exception = ""
        before = "".join(line.text for line in page.lines_before(first.position, 1))
        thread = _THREAD.search(before + first.text)
        self._read(thread[0] if thread else "MainThread")

    def threads(self) -> Threads:
        order = -1 if self._inner_first else 1
        return [(name, sites[::order]) for name, sites in self._stacks.items()]

    def run(self, floor: int) -> Run:
        if not self._inner_first:
            return Run("traceback", title=self._exception[:100])
        heading = self._page.lines_before(self._first.position, 1) or [self._first]
        return Run("faulthandler dump", title=self._page.title(heading[0].position, floor))

    def _read(self, thread: str) -> None:
        gap = 0
        for line in self._page.lines(self._first.position):
            text = _bare(line)
            if frame := _frame(text):
                self._add_frames(thread, frame)
            elif repeated := _REPEATED.search(text):
                self._repeat(self._stacks.get(thread, []), int(repeated[1]))
            elif self._inner_first and (heading := _THREAD.search(text)):
                thread = heading[0]
                if thread in self._stacks:  # the next dump of the same process
                    return
            elif self._inner_first and without_margin(text) == "...":
                self.notes.append("faulthandler left out the outermost frames of a deep stack.")
            elif exception := _EXCEPTION.fullmatch(without_margin(text)):
                self._exception = exception[1]
                return
            elif _HEADING in text or (gap := gap + 1) > (2 if self._inner_first else _LONGEST_GAP):
                return
            else:
                if "[... skipping " in text and not self.notes:
                    self.notes.append("IPython left out some frames, so the stack was deeper.")
                continue
            gap, self.end = 0, line.end

    def _add_frames(self, thread: str, first: re.Match[str]) -> None:
        """A line has several frames where a web page lost the line ends."""
        self._inner_first |= first.re is _FAULTHANDLER
        sites = self._stacks.setdefault(thread, [])
        for frame in first.re.finditer(first.string) if '"' in first[0] else [first]:
            function = Frame(Kind.PYTHON, frame["name"] or "<module>", frame["file"])
            sites.append(Site(function, int(frame["line"] or 0)))
            self._frames += 1
        limits.require_at_most(len(sites), limits.MAX_DEPTH, "frames in one stack")
        limits.require_at_most(self._frames, limits.MAX_ROWS, "frames in one dump")

    def _repeat(self, sites: list[Site], times: int) -> None:
        limits.require_at_most(len(sites) + times, limits.MAX_DEPTH, "frames in one stack")
        sites += sites[-1:] * times
        self._frames += times
