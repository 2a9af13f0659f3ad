"""The views that profiles can be compared by."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hotstep.model.frames import Kind, Phase
from hotstep.model.nodes import NONE
from hotstep.model.table import Column
from hotstep.views import functions, kernels, lines, modules, ops
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.definition import View
from hotstep.views.analysis.grouping import (
    Grouping,
    by_function,
    by_kernel,
    by_line,
    by_module,
    by_operator,
)
from hotstep.views.diff import matching


@dataclass(frozen=True)
class Aspect:
    view: View
    keys: list[Column]
    group: Callable[[Attribution], Grouping]
    match: Callable[[matching.Matcher], None]
    on_device: bool = False


def _by_module_or_phase(attribution: Attribution) -> Grouping:
    """With rows for the rest of the step, so that a slower loader or optimizer is not missed."""
    grouping, phase = by_module(attribution), attribution.nodes.phase
    thread = attribution.nearest(Kind.THREAD)
    stepping = np.isin(thread, thread[phase != Phase.OTHER])
    row, labels = grouping.row.copy(), list(grouping.labels)
    unmarked = {} if attribution.in_main.all() else {"process": None}
    for name, members in {
        "(garbage collection)": attribution.nearest(Kind.GC) != NONE,
        "(waiting for data)": phase == Phase.DATA,
        "(optimizer)": phase == Phase.OPTIMIZER,
        "(outside any module)": stepping,
    }.items():
        if (chosen := members & attribution.in_main & (row == NONE)).any():
            row[chosen] = len(labels)
            labels.append({"path": name, "class": None, **unmarked})
    return replace(grouping, row=row, labels=labels)


def _by_class(attribution: Attribution) -> Grouping:
    modules = _by_module_or_phase(attribution)
    labels = [
        {"class": row["class"] or row["path"]}
        | {key: value for key, value in row.items() if key == "process"}
        for row in modules.labels
    ]
    return replace(modules, labels=labels)  # a side makes one row of equal labels


def _by_line_with_source(attribution: Attribution) -> Grouping:
    grouping = by_line(attribution)
    labels = [
        row | {"source": lines.source_line(attribution.profile, row)} for row in grouping.labels
    ]
    return replace(grouping, labels=labels)


# Unless one is asked for, the first that both profiles have.
ASPECTS = {
    "modules": Aspect(modules.VIEW, modules.KEYS, _by_module_or_phase, matching.modules),
    "functions": Aspect(functions.VIEW, functions.KEYS, by_function, matching.functions),
    "ops": Aspect(ops.VIEW, [Column("name", heading="operator")], by_operator, matching.by_name),
    "kernels": Aspect(
        kernels.VIEW, [Column("name"), Column("kind")], by_kernel, matching.by_name, on_device=True
    ),
    "lines": Aspect(lines.VIEW, [*lines.KEYS, lines.SOURCE], _by_line_with_source, matching.lines),
    "classes": Aspect(modules.VIEW, [Column("class")], _by_class, matching.classes),
}
