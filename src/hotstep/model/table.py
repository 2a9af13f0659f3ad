"""What a view returns. It holds the numbers and says what it left out; renderers only format."""

from dataclasses import dataclass, field
from typing import Any, Literal

Row = dict[str, Any]
Unit = Literal[
    "text",
    "path",  # loses its start when it is too long
    "place",  # "file:line"; moves under its row when the screen is narrow
    "source",
    "prose",  # sentences, wrapped under their row
    "stack",  # a list of file, line and function, shown under its row
    "number",  # names something, as a line or an index does, so it sorts upwards
    "count",
    "ns",
    "bytes",
    "flops",
    "flops_per_s",
    "percent",  # from 0 to 100
    "ratio",
]

# Keys that a row of a table for people may have beside its columns.
INDENT = "_indent"  # how deep its first text cell is nested
HEADING = "_heading"  # the row is only this text


@dataclass(frozen=True)
class Column:
    key: str
    unit: Unit = "text"
    heading: str = ""  # for people; the key serves if there is none


@dataclass
class Table:
    view: str
    columns: list[Column]
    rows: list[Row]  # plain JSON values, with None for what was not measured
    notes: list[str] = field(default_factory=list)
    run: dict[str, Any] = field(default_factory=dict)
    beside: dict[str, Any] = field(default_factory=dict)  # further keys of the JSON object
    covers: str = ""  # a sentence on what the figures are of: the whole run, or one step
    total: Row | None = None  # of the rows that a filter kept, for the columns that have one
    sorted_by: str = ""  # a column that a narrow screen must keep
    # The rest is for people, and is in neither JSON nor CSV.
    title: str = ""
    lead: list[str] = field(default_factory=list)  # sentences above the rows
    quiet: list[str] = field(default_factory=list)  # those notes that do not bear on this table
    screen: "Table | None" = None  # fewer rows and columns, to show instead on a screen
    sections: list["Table"] = field(default_factory=list)  # further tables, below the rows
    commands: list[str] = field(default_factory=list)  # what to run next
