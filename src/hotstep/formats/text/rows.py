"""Walks the rows of a printed profile, which may be interrupted, damaged or cut short."""

from collections.abc import Iterator

from hotstep.formats import limits
from hotstep.formats.text.page import MAX_INTERRUPTION, Line, Page
from hotstep.model.units import counted


class RowWalk:
    """Yields lines until too many in a row are not taken. Call `take`, `suspect` or neither."""

    def __init__(
        self, page: Page, position: int, what: str, most_rows: int = limits.MAX_ROWS
    ) -> None:
        self.end = position  # of the last line that was taken
        self._page = page
        self._what = what
        self._most_rows = most_rows
        self._rows = self._passed = self._skipped = 0
        self._suspect: Line | None = None

    def __iter__(self) -> Iterator[Line]:
        for line in self._page.lines(self.end):
            self._passed += 1
            yield line
            if self._passed > MAX_INTERRUPTION:
                return

    def take(self, line: Line) -> None:
        """The line belongs to the profile, so what came before it did not end the profile."""
        if self._suspect:
            cause = f"a row of this {self._what} is damaged ({self._suspect.text.strip()!r:.80})"
            raise self._page.error(self._suspect, cause, "mend or delete that line")
        self._rows += 1
        limits.require_at_most(self._rows, self._most_rows, f"lines in one {self._what}")
        self._skipped += self._passed - 1
        self._passed, self.end = 0, line.end

    def suspect(self, line: Line) -> None:
        """The line starts as a row does, and is none: a cut if it is the last, and else damage."""
        self._suspect = self._suspect or line

    def notes(self) -> list[str]:
        notes = []
        if self._skipped:
            skipped = counted(self._skipped, "line")
            notes.append(f"Skipped {skipped} of other text inside the {self._what}.")
        if self._suspect:
            notes.append(f"The {self._what} is cut short; its last, partial line was dropped.")
        return notes
