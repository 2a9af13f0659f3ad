"""A Table as text. Renderers only format: what to show and what was left out is the Table's."""

from importlib import import_module
from typing import TextIO

from hotstep.errors import HotstepError
from hotstep.model.table import Table

# Each module has `render(table) -> str`.
FORMATS = {"table": "terminal", "json": "as_json", "csv": "as_csv", "markdown": "as_markdown"}


def render(table: Table, format: str = "table") -> str:
    """The table as plain text, ending in a newline."""
    if format not in FORMATS:
        raise HotstepError(f"there is no format {format!r}; choose one of {', '.join(FORMATS)}")
    text: str = import_module(f"{__name__}.{FORMATS[format]}").render(table)
    return text


def write(table: Table, stream: TextIO, format: str = "table") -> None:
    """A terminal gets its own width and styles; anything else gets plain text."""
    from hotstep.render import terminal
    from hotstep.render.cells import encodable

    if format == "table" and stream.isatty():
        terminal.show(table, stream)
    else:
        stream.write(encodable(render(table, format), stream))
    stream.flush()
