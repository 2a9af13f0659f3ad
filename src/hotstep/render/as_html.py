"""A Table as a fragment of HTML, for a notebook. It holds what a terminal would show."""

from collections.abc import Iterator
from html import escape

from hotstep.model.table import HEADING, INDENT, Column, Row, Table
from hotstep.render.cells import (
    cell,
    filled_columns,
    frames,
    heading,
    is_number,
    notes_for_people,
    printable,
    rows_with_total,
    sections_on_screen,
)


def render(table: Table) -> str:
    # The second class keeps a notebook from reading dollar signs in names as mathematics.
    return f'<div class="hotstep tex2jax_ignore mathjax_ignore">{"".join(_blocks(table))}</div>'


def _blocks(table: Table) -> Iterator[str]:
    shown = table.screen or table
    if table.title:
        yield f"<p><strong>{_text(table.title)}</strong></p>"
    if table.lead:
        yield f"<p>{'<br>'.join(map(_text, table.lead))}</p>"
    if table.covers and table.rows and not table.title:
        yield f"<p><small>{_text(table.covers)}</small></p>"
    if columns := filled_columns(shown):
        yield "<table><thead><tr>"
        yield from (f'<th style="{_style(c)}">{_text(heading(c))}</th>' for c in columns)
        yield "</tr></thead><tbody>"
        yield from (f"<tr>{''.join(_cells(row, columns))}</tr>" for row in rows_with_total(shown))
        yield "</tbody></table>"
    for section in sections_on_screen(table):
        yield from _blocks(section)
    if notes := notes_for_people(table, on_screen=True):
        yield f"<p><small>{'<br>'.join(map(_text, notes))}</small></p>"
    yield from (f"<p>Go deeper: <code>{_text(command)}</code></p>" for command in table.commands)


def _cells(row: Row, columns: list[Column]) -> Iterator[str]:
    if HEADING in row:
        yield f'<th colspan="{len(columns)}" style="text-align:left">{_text(row[HEADING])}</th>'
        return
    for index, column in enumerate(columns):
        value = row.get(column.key)
        lines = frames(value or []) if column.unit == "stack" else [cell(value, column)]
        indent = "&emsp;" * row.get(INDENT, 0) if index == 0 else ""
        yield f'<td style="{_style(column)}">{indent}{"<br>".join(map(_text, lines))}</td>'


def _style(column: Column) -> str:
    if is_number(column):
        return "text-align:right;white-space:nowrap"
    return "text-align:left" + ";font-family:monospace;white-space:pre" * (column.unit == "source")


def _text(text: str) -> str:
    return escape(printable(text))
