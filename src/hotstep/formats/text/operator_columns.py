"""The headings and cells of torch.profiler's table, from 2018 on.

Spacing may be lost, so cells are told apart by their form and never by their place on the line.
"""

import json
import math
import re
from dataclasses import dataclass, field
from decimal import Decimal

from hotstep.formats.text.torch_stacks import is_entry

TIME = r"-?[0-9]{1,12}(?:\.[0-9]{1,9})? ?(?:ns|[uµμ]s|ms|s)"
_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_ABSENT = "NaN|nan|--"
_CELLS = {
    "time": TIME,
    "percent": r"-?[0-9]{1,15}(?:\.[0-9]{1,9})? ?%|nan%|-?inf%|0",
    "memory": r"-?[0-9]{1,15}(?:\.[0-9]{1,9})? ?[KMGT]?[Bb]",
    "count": r"[0-9]{1,15}",
    "id": r"-?[0-9]{1,15}",
    "unknown": r"\S{1,100}+(?: [^\s\[]{1,100}+){0,3}",
}
_DEVICE = r"[A-Z][A-Z0-9]{1,20}\b"
# A heading, the form of its cells, and the measure that it gives on the host and on a device.
_HEADINGS = [
    (re.compile(rf"(?:{pattern})(?: |$)"), cell, measures)
    for pattern, cell, measures in (
        (rf"(?:Self )?{_DEVICE}(?: total)? ?%", "percent", None),
        (rf"(?:Self )?{_DEVICE} Mem", "memory", None),
        (rf"Self {_DEVICE}(?: time)?(?: total)?", "time", ("self_ns", "device_ns")),
        (rf"{_DEVICE}(?: time)? total", "time", ("cumulative_ns", "device_cumulative_ns")),
        (rf"{_DEVICE} time(?: avg)?", "time", ("mean_ns", "device_mean_ns")),
        (r"(?:# of |Number of |of )?[Cc]alls", "count", ("calls", "calls")),
        (r"Node ID", "id", None),
    )
]
_TRAILING = re.compile(r"(Input Shapes|Source Location|(?:Total )?[KMGTP]?FLOP[Ss])(?: |$)")
_FLOPS = re.compile(r"(?<!\S)(--|[0-9]{1,18}\.[0-9]{3})(?!\S)")
_SHAPES = re.compile(r"\[[\[\]0-9, -]*")
_MAX_COLUMNS = 40


@dataclass
class OperatorRow:
    name: str
    measures: dict[str, float]
    shapes: str | None = None  # as JSON
    shapes_cut: bool = False
    stack: list[str] = field(default_factory=list)  # as printed


class Layout:
    """The columns after "Name"."""

    def __init__(self, headings: str) -> None:
        self.has_stacks = self._has_shapes = self._has_flops = False
        self._flops_scale: int | None = None  # None where the column is a rate
        self._has_overloads = headings.startswith("Overload Name ")
        self.unknown: list[str] = []  # words of headings
        self._measures: list[str | None] = []
        cells: list[str] = []
        rest = headings.removeprefix("Overload Name ")
        for _ in range(_MAX_COLUMNS):
            if not rest or rest.startswith("--"):
                break
            rest = self._take_trailing(rest) if _TRAILING.match(rest) else self._take(rest, cells)
        self.rest = rest  # of a table that has lost its line ends
        self._cells = re.compile("".join(f" ({cell}|{_ABSENT})" for cell in cells) + r"(?!\S)")
        self.measures = [name for name in dict.fromkeys(self._measures) if name]
        self.measures += ["flops"] if self._flops_scale else []

    def parse(self, text: str) -> OperatorRow | None:
        cells = self._cells.search(text)
        if not cells:
            return None
        named = zip(self._measures, cells.groups(), strict=True)
        name = text[: cells.start()]
        if self._has_overloads and re.fullmatch(r"\w+::\w+ \w+", name):
            name = name.partition(" ")[0]
        row = OperatorRow(name, {measure: _value(cell) for measure, cell in named if measure})
        return row if self._parse_tail(text[cells.end() :].strip(), row) else None

    def split_rows(self, text: str) -> list[str]:
        """The rows of a text that has no line ends."""
        rows, start = [], 0
        while cells := self._cells.search(text, start):
            shapes = _SHAPES.match(text, cells.end() + 1) if self._has_shapes else None
            end = start + len(text[start : (shapes or cells).end()].rstrip("- "))
            rows.append(text[start:end].lstrip("- "))
            start = max(end, cells.end())
        return rows

    def _take(self, headings: str, cells: list[str]) -> str:
        for pattern, cell, measures in _HEADINGS:
            if heading := pattern.match(headings):
                cells.append(_CELLS[cell])
                self._measures.append(measures and measures["CPU" not in heading[0]])
                return headings[heading.end() :]
        word, _, rest = headings.partition(" ")
        self.unknown.append(word)
        # Unknown words in a row may head one column or several.
        # Only a few are allowed, since each multiplies the ways to match a row.
        if cells[-1:] != [_CELLS["unknown"]] and cells.count(_CELLS["unknown"]) < 3:
            cells.append(_CELLS["unknown"])
            self._measures.append(None)
        return rest

    def _take_trailing(self, headings: str) -> str:
        heading = _TRAILING.split(headings, maxsplit=1)[1]
        self._has_shapes |= heading == "Input Shapes"
        self.has_stacks |= heading == "Source Location"
        self._has_flops |= "FLOP" in heading
        if heading.startswith("Total"):
            self._flops_scale = 1000 ** "FKMGTP".index(heading.removeprefix("Total ")[0])
        return headings[len(heading) + 1 :]

    def _parse_tail(self, tail: str, row: OperatorRow) -> bool:
        """By form, since torch prints the FLOPs under the heading of the source location."""
        if self._has_flops and (flops := _FLOPS.search(tail)):
            tail = f"{tail[: flops.start()]} {tail[flops.end() :]}".strip()
            if self._flops_scale and flops[1] != "--":
                row.measures["flops"] = int(Decimal(flops[1]) * self._flops_scale)
        if self._has_shapes and (shapes := _SHAPES.match(tail)):
            tail = tail[shapes.end() :].strip()
            row.shapes, row.shapes_cut = _whole_shapes(shapes[0].strip())
        if tail and self.has_stacks:
            row.stack.append(tail)
        return not tail or (self.has_stacks and (is_entry(tail) or len(tail) > 3))


def nanoseconds(cell: str) -> int:
    number = cell.rstrip("numsµμ ")
    return int(Decimal(number) * _NANOSECONDS[cell[len(number) :].strip()])


def _value(cell: str) -> float:
    if cell in _ABSENT.split("|"):
        return math.nan
    return int(cell) if cell.isdigit() else nanoseconds(cell)


def _whole_shapes(text: str) -> tuple[str | None, bool]:
    """The shapes as JSON, and whether torch had cut them off at the column's width."""
    complete = text[: text.rfind("]") + 1]
    unclosed = complete.count("[") - complete.count("]")
    try:
        shapes = json.loads(complete + "]" * unclosed)
    except (ValueError, RecursionError):
        return None, True
    return (None, True) if "[" * 6 in text else (json.dumps(shapes), unclosed > 0)
