"""The summary's short tables: the dearest modules, lines, operators, functions and kernels."""

from dataclasses import replace

import numpy as np

from hotstep.model.nodes import Measures
from hotstep.model.paths import place
from hotstep.model.table import Column, Table
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.grouping import (
    Grouping,
    by_function,
    by_kernel,
    by_line,
    by_module,
    by_operator,
)
from hotstep.views.analysis.rows import (
    BACKWARD,
    CALLS,
    DEVICE,
    FORWARD,
    SELF,
    largest_first,
    tabulate,
)
from hotstep.views.analysis.samples import SELF_SAMPLES, is_sampled
from hotstep.views.analysis.selection import PLACE
from hotstep.views.analysis.steady import steady_nodes
from hotstep.views.lines import SOURCE, source_line

_MOST_TABLES = 3
_ROWS = 12  # shared among the tables


def tables(attribution: Attribution, views: list[str], brief: bool = False) -> list[Table]:
    """As many as fit a screen, of those among `views`. `brief` leaves half of it to findings."""
    wanted = ["modules", "lines", "ops", "functions"]
    if "ops" not in views:
        wanted = ["functions", "lines"]
    wanted = [name for name in wanted if name in views][:_MOST_TABLES]
    wanted += ["kernels"] * ("kernels" in views)
    dearest = _Dearest(attribution, rows=max(_ROWS // (1 + brief) // max(len(wanted), 1), 2))
    return [table for name in wanted if (table := getattr(dearest, name)()).rows]


class _Dearest:
    """The main process's time in one steady step, or in all if the steps cannot be told apart."""

    def __init__(self, attribution: Attribution, rows: int) -> None:
        self._attribution, self._rows = attribution, rows
        run, steady = attribution.profile.run, steady_nodes(attribution.profile)
        counts = attribution.in_main & ~attribution.in_background
        self._self_ns = steady.self_ns * counts / (steady.steps or 1)
        self._calls = steady.calls * counts / (steady.steps or 1)
        self._device_steps = (run.device_steps or run.recorded_steps or 1) if steady.steps else 1
        self._device_ns = attribution.device_ns * counts / self._device_steps
        self._scope = "a step" if steady.steps else "in all"
        if (ranks := len(attribution.profile.ranks)) > 1:
            self._scope += f" of {ranks:,} ranks"

    def modules(self) -> Table:
        modules, attribution = by_module(self._attribution), self._attribution
        measures = self._passes(modules, self._self_ns * ~attribution.recomputed)
        if attribution.recomputed.any():
            again = modules.sum(self._self_ns, attribution.recomputed)
            measures[Column("recompute_ns", "ns", "recompute")] = again
        keys = [Column("path", "path", "Modules by own time")]
        return self._table("modules", keys, modules, measures)

    def lines(self) -> Table:
        lines = by_line(self._attribution)
        keys = [Column("place", "path", "Lines")]
        table = self._table("lines", keys, lines, self._passes(lines, self._self_ns))
        for row in table.rows:
            row["source"] = source_line(self._attribution.profile, row) or row["function"]
        table.columns.append(
            SOURCE if self._attribution.profile.sources else replace(SOURCE, heading="in")
        )
        return table

    def ops(self) -> Table:
        return self._named("ops", "Operators", by_operator(self._attribution), self._device_ns)

    def functions(self) -> Table:
        unused = np.full(len(self._self_ns), np.nan)
        table = self._named("functions", "Functions", by_function(self._attribution), unused)
        table.columns.append(PLACE)
        return table

    def kernels(self) -> Table:
        kernels = by_kernel(self._attribution)
        measures = {DEVICE: kernels.sum(self._attribution.nodes.device_ns) / self._device_steps}
        return self._table("kernels", [Column("name", heading="Kernels")], kernels, measures)

    def _passes(self, rows: Grouping, self_ns: Measures) -> dict[Column, Measures]:
        backward = self._attribution.in_backward
        measures = {FORWARD: rows.sum(self_ns, ~backward)}
        if backward.any():
            measures[BACKWARD] = rows.sum(self_ns, backward)
        return measures | {DEVICE: rows.sum(self._device_ns)}

    def _named(self, view: str, heading: str, rows: Grouping, device_ns: Measures) -> Table:
        measures = {CALLS: rows.count(self._calls), SELF: rows.sum(self._self_ns)}
        measures[DEVICE] = rows.sum(device_ns)
        if is_sampled(self._attribution.profile):
            measures[SELF_SAMPLES] = rows.sum(self._attribution.nodes.stack_samples)
        table = self._table(view, [Column("name", heading=heading)], rows, measures)
        for row in table.rows:
            if row["calls"] == 0:  # less than once a step
                row["calls"] = None
        return table

    def _table(
        self, view: str, keys: list[Column], rows: Grouping, measures: dict[Column, Measures]
    ) -> Table:
        host = [values for column, values in measures.items() if column not in (CALLS, DEVICE)]
        cost = measures.get(SELF_SAMPLES, np.fmax(np.nansum(host, axis=0), measures[DEVICE]))
        order = largest_first(cost, keep=cost > 0)[: self._rows]
        keys = [replace(keys[0], heading=f"{keys[0].heading}, {self._scope}")]
        table = tabulate(view, keys, rows.labels, measures, order)
        for row in table.rows:
            row["place"] = place(row.get("file"), row.get("line"))
        return table
