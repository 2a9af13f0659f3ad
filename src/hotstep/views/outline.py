"""As much of the tree as fits a screen."""

from dataclasses import dataclass, field, replace

import numpy as np

from hotstep.model.frames import Frame, Kind
from hotstep.model.nodes import NONE
from hotstep.model.table import INDENT, Column, Row, Table
from hotstep.model.units import counted
from hotstep.views.attribution import Attribution
from hotstep.views.rows import CALLS, DEVICE, SELF, TOTAL, whole
from hotstep.views.samples import SELF_SAMPLES, TOTAL_SAMPLES, is_sampled

_MOST_ROWS = 50
_SHARES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)  # the first that leaves few enough rows is used


@dataclass
class _Branch:
    """Siblings with one frame, which differ only in their line, origin or shapes."""

    frame: Frame
    is_own: bool
    calls: float
    self_ns: float
    total_ns: float
    device_ns: float
    weight: float  # its share of the host's time or of the device's, whichever is more
    children: list["_Branch"] = field(default_factory=list)


def outline(whose: Attribution) -> Table:
    roots, imports_left_out = _branches(whose)
    for share in _SHARES:
        rows, hidden = _rows(roots, share)
        if len(rows) <= _MOST_ROWS:
            break
    note = f"Calls from different lines are merged, and those under {share:.1%} of the time"
    note += " apart from imports and compilation" * imports_left_out + " are left out"
    if hidden:
        note += f", as are {counted(hidden, 'library frame')} that only pass a call on"
    if len(rows) > _MOST_ROWS:
        note += f", and the last {counted(len(rows) - _MOST_ROWS, 'row')}"
    note += ". --focus NAME shows one function, and --limit N or --format json the tree as it is."
    columns = [Column("name"), CALLS, SELF, TOTAL, DEVICE]
    if is_sampled(whose.profile):
        columns[2:4] = replace(SELF_SAMPLES, key=SELF.key), replace(TOTAL_SAMPLES, key=TOTAL.key)
    return Table("tree", columns, rows[:_MOST_ROWS], [note])


def _branches(whose: Attribution) -> tuple[list[_Branch], bool]:
    profile, nodes = whose.profile, whose.nodes
    merged = np.zeros(len(nodes), np.intp)
    size = 0
    for level in nodes.levels:
        above = np.where(nodes.parent[level] == NONE, 0, merged[nodes.parent[level]])
        distinct, which = np.unique((above << 32) + nodes.frame[level], return_inverse=True)
        merged[level] = size + which
        size += len(distinct)
    own = nodes.stack_samples if is_sampled(profile) else nodes.self_ns
    columns = nodes.calls, own, nodes.subtree_sums(own), nodes.subtree_sums(whose.device_ns)
    calls, self_ns, total_ns, device_ns = (np.bincount(merged, c, size) for c in columns)
    # Importing torch takes longer than many a short run, and would crowd everything else out.
    once = profile.is_kind(Kind.IMPORT, Kind.COMPILE)
    weight = np.fmax(
        total_ns / max(np.nansum(own[whose.in_main & ~once]), 1),
        device_ns / max(np.nansum(whose.device_ns), 1),
    )
    branches: dict[int, _Branch] = {}
    roots: list[_Branch] = []
    first = np.unique(merged, return_index=True)[1]
    for index in np.flatnonzero(weight >= _SHARES[0]).tolist():
        node = first[index]
        numbers = (column[index] for column in (calls, self_ns, total_ns, device_ns, weight))
        branches[index] = _Branch(profile.frame_of(node), bool(whose.is_own[node]), *numbers)
        if nodes.parent[node] == NONE:
            roots.insert(0 if whose.in_main[node] else len(roots), branches[index])
        elif parent := branches.get(int(merged[nodes.parent[node]])):
            parent.children.append(branches[index])
    return roots, bool(once.any())


def _rows(roots: list[_Branch], share: float) -> tuple[list[Row], int]:
    rows: list[Row] = []
    hidden = 0
    waiting = [(root, 0, len(roots) == 1, False) for root in reversed(roots)]
    while waiting:
        branch, indent, alone, called_by_own = waiting.pop()
        children = [child for child in branch.children if child.weight >= share]
        children.sort(key=lambda child: child.weight)
        kind = branch.frame.kind
        passes_on = len(children) == 1 and branch.weight - children[0].weight < share * 2
        if kind == Kind.PYTHON and passes_on and not (branch.is_own or called_by_own):
            hidden += 1
        elif not (alone and kind in (Kind.PROCESS, Kind.THREAD)):
            rows.append(_row(branch) | {INDENT: indent})
            indent += 1
        waiting += [(child, indent, len(children) == 1, branch.is_own) for child in children]
    return rows, hidden


def _row(branch: _Branch) -> Row:
    frame = branch.frame
    bracketed = (Kind.PROCESS, Kind.THREAD, Kind.MODULE, Kind.LABEL)
    return {
        "name": f"[{frame.name}]" if frame.kind in bracketed else frame.name,
        "calls": whole(branch.calls) or None,
        "self_ns": whole(branch.self_ns),
        "total_ns": whole(branch.total_ns),
        "device_ns": whole(branch.device_ns),
    }
