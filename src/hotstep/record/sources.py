"""The source lines that a profile needs, so that it opens without the files."""

import linecache
import tokenize
from collections.abc import Iterable

_LONGEST_LINE = 500


class Sources:
    def __init__(self) -> None:
        self._files: dict[str, list[str]] = {}

    def read(self, file: str) -> list[str]:
        """Kept from the first reading: the user may edit the file while the job runs."""
        if file not in self._files:
            try:
                with tokenize.open(file) as source:
                    self._files[file] = source.readlines()
            except (OSError, SyntaxError, ValueError):
                self._files[file] = linecache.getlines(file)  # a notebook's cell, if anything
        return self._files[file]

    def excerpts(self, places: Iterable[tuple[str, int]]) -> dict[str, dict[int, str]]:
        excerpts: dict[str, dict[int, str]] = {}
        for file, line in sorted(places):
            lines = self.read(file)
            if 0 < line <= len(lines):
                excerpts.setdefault(file, {})[line] = lines[line - 1].rstrip()[:_LONGEST_LINE]
        return excerpts
