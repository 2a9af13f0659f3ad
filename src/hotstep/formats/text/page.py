"""A text that may hold profiles. It is never split whole, so a huge foreign one costs little."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from hotstep.errors import HotstepError
from hotstep.formats import limits
from hotstep.formats.source import Source
from hotstep.model.profile import Profile

# Lines of other output that may come between two rows of one profile.
MAX_INTERRUPTION = 5
# How far into a text a profile that has no heading may start.
SEARCHED_LINES = 50_000

_MAX_ANCHORS = 50 * limits.MAX_PROFILES
_LONGEST_MARGIN = 200
_LONGEST_TITLE = 100
_TITLE_REACH = 12
_NOT_BLANK = re.compile(r"\S")
_RULE = re.compile(r"[-=_*~+|:#`–—─ ]*")
# What comments, quotations and loggers put before a line.
_MARGIN = re.compile(
    r"""(?:\s*+(?:
        \#++ | // | >++ | \*(?=\s) | [-|:](?=\s) | [0-9]{1,5}:(?=\s)
      | \[(?:[^\[\]]{0,60}?(?:[0-9]:[0-9]{2}|INFO|DEBUG|WARNING)[^\[\]]{0,60}
            |(?:rank|default)\ ?[0-9]+)\]:?
      | [0-9]{4}-[0-9]{2}-[0-9]{2}(?=[T\s]) | T?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]++)?Z?
      | (?:INFO|DEBUG|WARNING|ERROR)\b(?::[\w.]++:|:)?
    )){0,10}\s*+""",
    re.X,
)


class Line(NamedTuple):
    position: int
    text: str

    @property
    def end(self) -> int:
        return self.position + len(self.text)


class Found(NamedTuple):
    position: int
    profile: Profile


@dataclass(frozen=True)
class Page:
    text: str
    source: Source

    def anchors(self, *literals: str) -> Iterator[Line]:
        """The lines that hold one of the literals, in order."""
        upcoming = {literal: self.text.find(literal) for literal in literals}
        for _ in range(_MAX_ANCHORS):
            position = min((found for found in upcoming.values() if found >= 0), default=None)
            if position is None:
                return
            line = self._line_at(position)
            yield line
            for literal, found in upcoming.items():
                if 0 <= found <= line.end:
                    upcoming[literal] = self.text.find(literal, line.end)

    def lines(self, position: int = 0) -> Iterator[Line]:
        """The lines from here on that are not blank."""
        while filled := _NOT_BLANK.search(self.text, position, position + limits.MAX_LINE_LENGTH):
            line = self._line_at(filled.start())
            yield line
            position = line.end

    def lines_before(self, position: int, count: int) -> list[Line]:
        """At most `count` lines that are not blank, nearest first."""
        start = max(position - 20_000, 0)
        lines = []
        for text in islice(reversed(self.text[start:position].split("\n")), 4 * count):
            position -= len(text)
            if text.strip():
                lines.append(Line(position, text))
            position -= 1
        return lines[:count]

    def title(self, position: int, floor: int) -> str:
        """The heading of the profile at `position`, from the lines between `floor` and it."""
        lines = [each for each in self.lines_before(position, _TITLE_REACH) if each[0] >= floor]
        texts = [without_margin(line.text).strip() for line in lines]
        under_rule = [text for text, above in _with_line_above(texts) if above.startswith("===")]
        plain = [text for text, above in _with_line_above(texts) if "Warning: " not in above + text]
        for text in [text for text in under_rule if text in plain] + plain:
            if not is_rule(text) and len(text) <= _LONGEST_TITLE and not _is_noise(text):
                return " ".join(text.strip("=-*#: ").split())
        return ""

    def number(self, line: Line) -> int:
        return self.text.count("\n", 0, line.position) + 1

    def error(self, line: Line, cause: str, remedy: str) -> HotstepError:
        return self.source.error(cause, remedy, f"line {self.number(line):,}")

    def _line_at(self, position: int) -> Line:
        start, end = self.text.rfind("\n", 0, position) + 1, self.text.find("\n", position)
        end = len(self.text) if end < 0 else end
        limits.require_at_most(end - start, limits.MAX_LINE_LENGTH, "characters in one line")
        return Line(start, self.text[start:end])


def _with_line_above(texts: list[str]) -> Iterator[tuple[str, str]]:
    return zip(texts, [*texts[1:], ""], strict=False)


def _is_noise(text: str) -> bool:
    """A code fence, Kineto's chatter, or the footer of another table."""
    return text.startswith(("```", "STAGE:", "USDT:", "This report only")) or "time total:" in text


def is_rule(text: str) -> bool:
    return bool(_RULE.fullmatch(text))


def without_margin(text: str) -> str:
    margin = _MARGIN.match(text)
    return text[margin.end() :] if margin else text


def squeezed(text: str) -> str:
    """With single spaces, and without the bars and escapes of a Markdown table."""
    text = text.strip()
    if text.endswith("|") or " | " in text:
        text = text.replace("|", " ").replace("`", "").replace("\\_", "_")
    return " ".join(text.split())


class Margin:
    """What stands before a profile's heading, which may stand before its rows too."""

    def __init__(self, text: str) -> None:
        # Times and ids change from line to line.
        parts = re.findall(r"([0-9]+)|(\S)", text[:_LONGEST_MARGIN])
        pieces = ("[0-9]++" if number else re.escape(character) for number, character in parts)
        self._pattern = re.compile(r"\s*+" + r"\s*+".join(pieces))

    def strip(self, text: str) -> str:
        margin = self._pattern.match(text)
        return (text[margin.end() :] if margin else without_margin(text)).strip()
