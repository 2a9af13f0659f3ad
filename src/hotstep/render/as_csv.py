"""A Table as CSV: the keys and the values of its JSON rows."""

import csv
import io
import json
from typing import Any

from hotstep.model.table import Table
from hotstep.render.cells import printable


def render(table: Table) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    keys = [column.key for column in table.columns]
    writer.writerow(keys)
    writer.writerows([_field(row.get(key)) for key in keys] for row in table.rows)
    return text.getvalue()


def _field(value: Any) -> Any:
    if isinstance(value, list | dict | bool):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
