"""Sorts nodes into the rows of a view, so that any measure can be added up by row.

lines = by_line(Attribution(profile))
lines.labels                              # [{"file": ..., "line": ..., "function": ...}, ...]
lines.sum(profile.nodes.steady_self_ns)   # or a row of step_samples, or a timeline's self_ns
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotstep.model.frames import DEVICE_KINDS, OPERATOR_KINDS, Frame, Kind
from hotstep.model.nodes import NONE, Indices, Mask, Measures
from hotstep.model.table import Row
from hotstep.views.analysis.attribution import Attribution, at, holds
from hotstep.views.analysis.shapes import shapes_of_nodes

NO_ORIGIN = "(backward with no known origin)"
NO_LAUNCH = "(device time with no launch)"
_NO_ORIGIN_KEY, _NO_LAUNCH_KEY = -2, -3


@dataclass(frozen=True, eq=False)
class Grouping:
    row: Indices  # for each node, the row that its own time goes to; NONE for none
    labels: list[Row]  # for each row, its key columns; with `process` if there are workers
    heads: Mask  # the nodes whose calls are their row's calls

    def __len__(self) -> int:
        return len(self.labels)

    def sum(self, values: NDArray[Any], where: Mask | None = None) -> Measures:
        """Each row's total of a measure that has one entry a node. NaN spreads."""
        if values.dtype.kind == "f" and np.isnan(values).all():
            return np.full(len(self), np.nan)
        chosen = self.row != NONE if where is None else where & (self.row != NONE)
        return np.bincount(self.row[chosen], values[chosen], len(self)).astype(np.float64)

    def count(self, values: NDArray[Any]) -> Measures:
        """Each row's total of a measure of calls, such as `calls` or `cumulative_ns`."""
        return self.sum(values, self.heads)


def by_function(attribution: Attribution) -> Grouping:
    """Rows have `name`, `file` and `line`. Collections, imports and compilation are rows too."""
    frame = at(attribution.nodes.frame, attribution.function)

    def label(node: int) -> Row:
        return describe(attribution.profile.frames[frame[node]])

    return group(
        attribution, frame != NONE, [frame], label, attribution.function == attribution.index
    )


def by_operator(attribution: Attribution, stack: int = 0, shapes: bool = False) -> Grouping:
    """Rows have `name`, and `stack` and `shapes` if those are asked for."""
    profile, operator = attribution.profile, attribution.operator
    unlaunched = (operator == NONE) & (attribution.device_ns > 0)
    frame = at(attribution.nodes.frame, operator)
    shape, shape_labels = shapes_of_nodes(profile) if shapes else (operator, [])
    shape = at(shape, operator)
    places = _stacks(attribution, operator, stack)

    def label(node: int) -> Row:
        row: Row = {"name": NO_LAUNCH if unlaunched[node] else profile.frames[frame[node]].name}
        if stack:
            row["stack"] = [
                _place(profile.frames[frames[node]], int(lines[node]))
                for frames, lines in places
                if frames[node] != NONE
            ]
        if shapes:
            row["shapes"] = None if shape[node] == NONE else shape_labels[shape[node]]
        return row

    keys = [frame, *(key for place in places for key in place), *([shape] if shapes else [])]
    return group(
        attribution, (operator != NONE) | unlaunched, keys, label, operator == attribution.index
    )


def by_line(attribution: Attribution) -> Grouping:
    """Rows have `file`, `line` and `function`. Calls are the forward operators dispatched."""
    profile, site = attribution.profile, attribution.site
    frame = at(attribution.nodes.frame, at(attribution.caller, site))
    files: dict[str, int] = {}
    file_of = np.array([files.setdefault(f.file, len(files)) for f in profile.frames], np.int32)
    def_line = np.array([f.line for f in profile.frames], np.int32)
    line = at(attribution.caller_line, site)
    line = np.where(line == 0, def_line[frame], line)
    file = _with_strays(attribution, at(file_of, frame))

    def label(node: int) -> Row:
        if file[node] < NONE:
            return {"file": None, "line": None, "function": _stray_name(file[node])}
        return _place(profile.frames[frame[node]], int(line[node]))

    heads = attribution.dispatched & profile.is_kind(*OPERATOR_KINDS) & ~attribution.in_backward
    return group(attribution, file != NONE, [file, line], label, heads)


def by_module(attribution: Attribution) -> Grouping:
    """Rows have `path` and `class`, and a module's own time, without submodules.

    It takes in recomputation, which `Attribution.recomputed` tells apart.
    """
    module = _with_strays(
        attribution, at(attribution.nodes.module, attribution.charged_module_node)
    )

    def label(node: int) -> Row:
        if module[node] < NONE:
            return {"path": _stray_name(module[node]), "class": None}
        found = attribution.profile.modules[module[node]]
        return {"path": found.path, "class": found.class_name}

    heads = attribution.profile.is_kind(Kind.MODULE) & ~attribution.recomputed
    return group(attribution, module != NONE, [module], label, heads)


def by_kernel(attribution: Attribution) -> Grouping:
    """Rows have `name` and `kind`. Their measure is `nodes.device_ns`."""
    on_device = attribution.profile.is_kind(*DEVICE_KINDS)

    def label(node: int) -> Row:
        frame = attribution.profile.frame_of(node)
        return {"name": frame.name, "kind": Kind(frame.kind).name.lower()}

    return group(attribution, on_device, [attribution.nodes.frame], label, on_device)


def with_callees(attribution: Attribution, rows: Grouping) -> tuple[Measures, Measures]:
    """Each row's host and device time with all that it called, for rows that split a frame.

    The cumulative columns leave out a call inside another of its frame. It counts here unless the
    outer one is of the same row.
    """
    nodes = attribution.nodes
    host, device = nodes.cumulative_ns, nodes.device_cumulative_ns
    if not attribution.profile.flat:
        first = nodes.outermost(np.where(rows.heads, rows.row, NONE))
        host = np.where(host > 0, host, attribution.profile.total_ns * first)
        device = np.where(device > 0, device, nodes.subtree_sums(attribution.device_ns) * first)
    return rows.count(host), rows.count(device if attribution.has_device else attribution.device_ns)


def describe(frame: Frame) -> Row:
    return {"name": frame.name, "file": frame.file or None, "line": frame.line or None}


def unlaunched(attribution: Attribution) -> Mask:
    """Device activity that nothing on the host is known to have started."""
    host = attribution.nodes.of_parent(
        attribution.nodes.nearest(~attribution.profile.is_kind(*DEVICE_KINDS))
    )
    heading = attribution.profile.is_kind(Kind.GROUP, Kind.THREAD, Kind.PROCESS)
    return (
        attribution.profile.is_kind(*DEVICE_KINDS)
        & holds(heading, host)
        & (attribution.device_ns > 0)
    )


def _with_strays(attribution: Attribution, key: Indices) -> Indices:
    key = np.where((key == NONE) & attribution.no_origin, _NO_ORIGIN_KEY, key)
    if attribution.has_device:
        key = np.where((key == NONE) & unlaunched(attribution), _NO_LAUNCH_KEY, key)
    return key.astype(np.int32)


def _stray_name(key: int) -> str:
    return NO_ORIGIN if key == _NO_ORIGIN_KEY else NO_LAUNCH


def _place(frame: Frame, line: int) -> Row:
    return {"file": frame.file or None, "line": line or frame.line or None, "function": frame.name}


def _stacks(
    attribution: Attribution, operator: Indices, depth: int
) -> list[tuple[Indices, Indices]]:
    """The frame and the line at each level of each operator's stack, innermost first."""
    if not depth:
        return []
    shown = (
        holds(attribution.is_own, attribution.caller)
        if attribution.own
        else attribution.caller != NONE
    )
    next_shown = attribution.nodes.nearest(shown)
    places: list[tuple[Indices, Indices]] = []
    node = at(next_shown, at(attribution.forward_node, operator))
    while len(places) < depth and (node != NONE).any():
        caller = at(attribution.caller, node)
        places.append((at(attribution.nodes.frame, caller), at(attribution.caller_line, node)))
        node = at(next_shown, caller)
    return places


def group(
    attribution: Attribution,
    chosen: Mask,
    keys: list[Indices],
    label: Callable[[int], Row],
    heads: Mask,
) -> Grouping:
    """One row for each combination of process and keys, labelled by its first node."""
    members = np.flatnonzero(chosen)
    combined = attribution.worker[members].astype(np.int64)
    for key in keys:
        mixed = (combined << 32) + key[members]
        _, firsts, combined = np.unique(mixed, return_index=True, return_inverse=True)
    row = np.full(len(attribution.nodes), NONE, np.int32)
    row[members] = combined
    has_workers = not attribution.in_main.all()
    labels = [
        label(node)
        | ({"process": process_name(attribution, attribution.worker[node])} if has_workers else {})
        for node in members[firsts].tolist()
    ]
    return Grouping(row, labels, heads)


def process_name(attribution: Attribution, worker: int) -> str | None:
    return None if worker == NONE else attribution.profile.frames[worker].name
