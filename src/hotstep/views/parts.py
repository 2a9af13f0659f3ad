"""One view's rows split by another's: a module's lines, a line's operators, and so on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE, Indices, Measures
from hotstep.model.table import Column, Row, Table
from hotstep.views import lines
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.grouping import Grouping, by_line, by_module, by_operator, process_name
from hotstep.views.analysis.module_totals import ModuleTotals
from hotstep.views.analysis.rows import BACKWARD, CALLS, DEVICE, FORWARD, PLACE_KEYS, SELF, tabulate

MOST_PARTS = 10
WHOLE = "whole"  # the key of a row that holds the key columns of what it is a part of
LEFT_OUT = "left_out"  # and the key that says how many cheaper parts of that have no row

_OPERATOR = [Column("name", heading="operator")]
_LINE = [*PLACE_KEYS, lines.SOURCE]
_MODULE = [Column("path", "path", "module")]


@dataclass(frozen=True, eq=False)
class _Wholes:
    """Nodes fall into groups, and a group counts towards any number of rows."""

    group: Indices
    rows_of_group: list[list[int]]
    labels: list[Row]


def parts(attribution: Attribution) -> dict[str, list[Table]]:
    """For the modules, lines and ops views, the dearest parts of each row.

    A module's parts include those of its submodules, as its own times do.
    """
    profile, nodes = attribution.profile, attribution.nodes
    if profile.flat:
        return {}
    on_lines, operators = by_line(attribution), by_operator(attribution)
    for label in on_lines.labels:
        label["source"] = lines.source_line(profile, label) or label["function"]
    backward, device = attribution.in_backward, {DEVICE: attribution.device_ns}
    passes = {FORWARD: nodes.self_ns * ~backward, BACKWARD: nodes.self_ns * backward, **device}
    calls = np.where(operators.heads & ~profile.is_kind(Kind.GROUP), nodes.calls, 0)
    own = {CALLS: calls, SELF: nodes.self_ns, **device}
    modules, each_line = _modules(attribution), _each(on_lines)
    return {
        "modules": [
            _split("lines", _LINE, modules, on_lines, passes),
            _split("ops", _OPERATOR, modules, operators, own),
        ],
        "lines": [
            _split("ops", _OPERATOR, each_line, operators, own),
            _split("modules", _MODULE, each_line, by_module(attribution), passes),
        ],
        "ops": [
            _split("lines", _LINE, _each(operators), on_lines, own),
            _split("modules", _MODULE, _each(operators), by_module(attribution), own),
        ],
    }


def _each(rows: Grouping) -> _Wholes:
    return _Wholes(rows.row, [[row] for row in range(len(rows))], rows.labels)


def _modules(attribution: Attribution) -> _Wholes:
    """A row for each module in each process."""
    modules = attribution.profile.modules
    context, charged = ModuleTotals(attribution).contexts()
    workers, worker = np.unique(attribution.worker, return_inverse=True)
    return _Wholes(
        np.where(context == NONE, NONE, worker * len(charged) + context).astype(np.int32),
        [[w * len(modules) + m for m in each] for w in range(len(workers)) for each in charged],
        [
            {"path": module.path, "process": process_name(attribution, worker)}
            for worker in workers.tolist()
            for module in modules
        ],
    )


def _split(
    view: str, keys: list[Column], wholes: _Wholes, by: Grouping, by_node: dict[Column, Measures]
) -> Table:
    members = np.flatnonzero((wholes.group != NONE) & (by.row != NONE))
    measures = {column: values[members] for column, values in by_node.items()}
    group, part, measures = _summed(wholes.group[members], by.row[members], measures)
    rows = [wholes.rows_of_group[each] for each in group.tolist()]
    spread = np.repeat(np.arange(len(rows)), [len(each) for each in rows])
    whole = np.array([row for each in rows for row in each], np.int64)
    measures = {column: values[spread] for column, values in measures.items()}
    whole, part, measures = _summed(whole, part[spread], measures)

    host = np.nansum([v for column, v in measures.items() if column not in (CALLS, DEVICE)], axis=0)
    cost = np.fmax(host, measures[DEVICE])
    order = np.lexsort((-cost, whole))
    order = order[cost[order] > 0]
    sizes = np.bincount(whole[order], minlength=len(wholes.labels))
    order = order[np.arange(len(order)) - np.searchsorted(whole[order], whole[order]) < MOST_PARTS]
    labels = [
        by.labels[p] | {WHOLE: wholes.labels[w], LEFT_OUT: max(int(sizes[w]) - MOST_PARTS, 0)}
        for w, p in zip(whole[order].tolist(), part[order].tolist(), strict=True)
    ]
    return tabulate(view, keys, labels, {column: v[order] for column, v in measures.items()})


def _summed(
    first: NDArray[np.integer], second: NDArray[np.integer], measures: dict[Column, Measures]
) -> tuple[NDArray[np.int64], NDArray[np.int64], dict[Column, Measures]]:
    """The distinct pairs, and each one's total of each measure."""
    pairs, which = np.unique((first.astype(np.int64) << 32) + second, return_inverse=True)
    sums = {c: np.bincount(which, v, len(pairs)).astype(np.float64) for c, v in measures.items()}
    return pairs >> 32, pairs & 0xFFFFFFFF, sums
