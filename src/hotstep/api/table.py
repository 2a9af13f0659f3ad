"""The table that views, `diff` and `bench` return."""

import sys
from typing import Any, TextIO

from hotstep import render
from hotstep.errors import HotstepError
from hotstep.model import table as model


class Table:
    """Prints as it does in a terminal, and displays itself in a notebook.

    What the JSON has beside the rows is an attribute, such as `depth` or `phases`.
    """

    def __init__(self, data: model.Table) -> None:
        self.data = data

    @property
    def view(self) -> str:
        return self.data.view

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Keyed as in the JSON. Times are nanoseconds, and None means not measured."""
        return self.data.rows

    @property
    def notes(self) -> list[str]:
        """Sentences on whatever was dropped, folded, repaired or guessed."""
        return self.data.notes

    @property
    def covers(self) -> str:
        """A sentence on what the figures are of: the whole run, or one step."""
        return self.data.covers

    @property
    def total(self) -> dict[str, Any] | None:
        """With a filter, the total of the rows that it kept."""
        return self.data.total

    @property
    def run(self) -> dict[str, Any]:
        return self.data.run

    def to_json(self) -> str:
        return render.render(self.data, "json")

    def to_csv(self) -> str:
        return render.render(self.data, "csv")

    def to_markdown(self) -> str:
        return render.render(self.data, "markdown")

    def to_pandas(self) -> Any:
        """The rows as a DataFrame."""
        try:
            import pandas
        except ImportError:
            raise HotstepError("to_pandas() needs pandas; run `pip install pandas`") from None
        return pandas.DataFrame(self.rows, columns=[column.key for column in self.data.columns])

    def print(self, file: TextIO | None = None, *, format: str = "table") -> None:
        """Writes to standard output, or to `file`. A terminal gets its full width and styles."""
        render.write(self.data, file or sys.stdout, format)

    def __getattr__(self, name: str) -> Any:
        if name != "data" and name in self.data.beside:
            return self.data.beside[name]
        raise AttributeError(f"a Table has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.data.beside]

    def __repr__(self) -> str:
        return render.render(self.data).rstrip("\n")

    def _repr_html_(self) -> str:
        from hotstep.render import as_html

        return as_html.render(self.data)
