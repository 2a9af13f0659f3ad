"""Annotated source: each file's lines in order, with the lines view beside them."""

from dataclasses import replace

from hotstep.model.profile import Profile
from hotstep.model.table import HEADING, Column, Row, Table

_BESIDE = ("change_ns", "verdict", "ops", "forward_ns", "backward_ns", "device_ns")
_OPENINGS = ("def ", "async def ", "class ", "@")
_CONTEXT = 30  # lines above one that has times


def listings(profile: Profile, lines: Table, places: list[Row]) -> dict[str, Table]:
    """By file, that of the dearest line first. `places` are further lines to show."""
    timed: dict[str, dict[int, list[Row]]] = {}
    for row in lines.rows:
        if row["file"] and row["line"]:
            timed.setdefault(row["file"], {}).setdefault(row["line"], []).append(row)
    for place in places:
        if place["file"] and place["line"]:
            timed.setdefault(place["file"], {}).setdefault(place["line"], [])
    known = {column.key: column for column in lines.columns}
    columns = [known[key] for key in _BESIDE if key in known]
    columns += [Column("line", "number"), Column("source", "source"), Column("process")]
    empty = Table("lines", columns, [])
    return {
        file: replace(empty, rows=_rows(file, profile.sources.get(file, {}), timed[file]))
        for file in timed
    }


def _rows(file: str, source: dict[int, str], timed: dict[int, list[Row]]) -> list[Row]:
    near = {line - back for line in timed for back in range(_CONTEXT)}
    stretches: list[list[int]] = []
    for line in sorted({*timed, *(near & source.keys())}):
        if stretches and line == stretches[-1][-1] + 1:
            stretches[-1].append(line)
        else:
            stretches.append([line])
    rows: list[Row] = []
    function = None
    for stretch in stretches:
        named = next((row["function"] for line in stretch for row in timed.get(line, ())), None)
        says_so = source.get(stretch[0], "").lstrip().startswith(_OPENINGS)
        if source and named not in (None, function, "<module>") and not says_so:
            rows.append({HEADING: named})
        function = named
        for line in stretch:
            for row in timed.get(line) or [{"file": file, "line": line}]:
                rows.append(row | {"source": source.get(line, row.get("function"))})
    return rows
