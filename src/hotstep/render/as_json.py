"""A Table as one JSON object, with a line for each row."""

import json
import math
from typing import Any

from hotstep.model.table import Table


def render(table: Table) -> str:
    rows = ",\n".join(f"    {_dumps(row)}" for row in table.rows)
    members = {
        "view": _dumps(table.view),
        "rows": f"[\n{rows}\n  ]" if rows else "[]",
        **({"total": _dumps(table.total)} if table.total else {}),
        **({"covers": _dumps(table.covers)} if table.covers else {}),
        **{key: _dumps(value) for key, value in table.beside.items()},
        "notes": _dumps(table.notes),
        "run": _dumps(table.run),
    }
    return "{\n" + ",\n".join(f"  {_dumps(key)}: {text}" for key, text in members.items()) + "\n}\n"


_encode = json.JSONEncoder(allow_nan=False).encode


def _dumps(value: Any) -> str:
    try:
        return _encode(value)
    except ValueError:
        return _encode(_finite(value))


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
