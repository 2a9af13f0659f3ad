"""What a view returns. It holds the numbers and says what it left out; renderers only format."""

from dataclasses import dataclass, field
from typing import Any, Literal

Row = dict[str, Any]
Unit = Literal[
    "text", "path", "source", "number", "count", "ns", "bytes", "flops", "percent", "ratio"
]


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
