"""A Table as Markdown, for a ticket or a pull request."""

import re
from collections.abc import Iterator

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
)

# An underscore inside a word means nothing to Markdown, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\xa0": " "})


def render(table: Table) -> str:
    return "\n\n".join(_blocks(table)) + "\n"


def _blocks(table: Table) -> Iterator[str]:
    if table.title:
        yield f"**{_text(table.title)}**"
    yield from map(_paragraph, table.lead)
    if table.covers and table.rows and not table.title:
        yield _paragraph(table.covers)
    if columns := filled_columns(table):
        lines = [
            [_text(heading(column)) for column in columns],
            ["--:" if is_number(column) else ":--" for column in columns],
            *(_cells(row, columns) for row in rows_with_total(table)),
        ]
        yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    for section in table.sections:
        yield from _blocks(section)
    if notes := notes_for_people(table, on_screen=False):
        yield "\n".join(f"- {_paragraph(note)}" for note in notes)
    yield from (f"    {printable(command)}" for command in table.commands)


def _cells(row: Row, columns: list[Column]) -> list[str]:
    if HEADING in row:
        return [f"**{_text(row[HEADING])}**", *[""] * (len(columns) - 1)]
    cells = [
        "<br>".join(map(_text, frames(row.get(column.key) or [])))
        if column.unit == "stack"
        else _text(cell(row.get(column.key), column))
        for column in columns
    ]
    return ["&emsp;" * row.get(INDENT, 0) + cells[0], *cells[1:]]


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text)).translate(_ENTITIES)


def _paragraph(text: str) -> str:
    return re.sub(r"^(#|[-+](?= ))", r"\\\1", _text(text).lstrip())
