"""Time by line, split as a screen shows it, and by function where it is on no line."""

import numpy as np

from hotstep.model.frames import Phase
from hotstep.model.nodes import NONE, Indices, Mask, Measures
from hotstep.model.profile import Profile
from hotstep.model.table import Column, Row
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.grouping import Grouping, by_function, by_line, by_operator

NOT_FORWARD = Column("not_forward_ns", "ns", "other")


def source_line(profile: Profile, place: Row) -> str | None:
    text = profile.sources.get(place["file"], {}).get(place["line"])
    return None if text is None else text.strip()


def by_place(attribution: Attribution) -> Grouping:
    """Time goes to its line; if it has none, to its function; failing that, to its operator.

    Rows have `file`, `line`, `function` and `source`.
    """
    row: Indices = np.full(len(attribution.nodes), NONE, np.int32)
    labels: list[Row] = []
    for rows in by_line(attribution), by_function(attribution), by_operator(attribution):
        row = np.where((row == NONE) & (rows.row != NONE), rows.row + len(labels), row)
        for label in rows.labels:
            place = {"file": label.get("file"), "line": label.get("line")}
            place["function"] = label.get("function", label.get("name"))
            source = source_line(attribution.profile, place)
            if "name" in label and place["file"]:
                source = f"{label['name']}: its own Python"
            labels.append(place | {"source": source})
    return Grouping(row, labels, np.zeros(len(row), bool))


def not_forward(attribution: Attribution, lines: Grouping, self_ns: Measures) -> Measures:
    return lines.sum(self_ns, in_neither_pass(attribution, lines))


def in_neither_pass(attribution: Attribution, lines: Grouping) -> Mask:
    """What is neither backward nor a forward pass: the loader's work, the optimizer's and the
    rest. An operator outside any module is a forward pass if its line has a backward."""
    nodes, direct = attribution.nodes, ~attribution.in_backward
    has_backward = np.zeros(len(nodes), bool)
    has_backward[nodes.origin[nodes.origin != NONE]] = True
    differentiated = np.append(lines.sum(has_backward.astype(float)) > 0, False)[lines.row]
    is_forward = nodes.phase == Phase.FORWARD
    is_forward |= (nodes.phase == Phase.OTHER) & differentiated
    return np.asarray(direct & ~is_forward)


def with_passes_apart(row: Row) -> Row:
    """For a screen: `forward_ns` without what is no forward pass, and no time where none was."""
    row = row | {"forward_ns": (row["forward_ns"] or 0) - (row.get(NOT_FORWARD.key) or 0)}
    return row | {
        key: row.get(key) or None for key in ("forward_ns", "backward_ns", NOT_FORWARD.key)
    }
