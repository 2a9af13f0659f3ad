"""Functions, with everything that cProfile's table has and the time inside operators."""

import numpy as np

from hotstep.model.frames import FUNCTION_KINDS, OPERATOR_KINDS, Kind
from hotstep.model.table import Column, Table
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.definition import Options, View
from hotstep.views.analysis.grouping import by_function
from hotstep.views.analysis.rows import (
    CALLS,
    PLACE_KEYS,
    SELF,
    TOTAL,
    divide,
    largest_first,
    tabulate,
)
from hotstep.views.analysis.samples import SAMPLE_KEYS, is_sampled, sample_measures
from hotstep.views.analysis.selection import for_screen
from hotstep.views.analysis.source import is_recording, sees_everything, source_name

KEYS = [Column("name", heading="function"), *PLACE_KEYS]
_SHOWN = (
    *("name", "process", "calls", "self_ns", "self_per_call_ns", "total_ns"),
    *("total_per_call_ns", "op_ns", *SAMPLE_KEYS, "place"),
)


def build(attribution: Attribution, options: Options) -> Table:
    profile, nodes, functions = attribution.profile, attribution.nodes, by_function(attribution)
    calls, primitive_calls = functions.count(nodes.calls), functions.count(nodes.primitive_calls)
    self_ns, total_ns = functions.sum(nodes.self_ns), functions.count(nodes.cumulative_ns)
    op_ns = functions.sum(nodes.self_ns, attribution.in_operator)
    if not (is_recording(profile) or profile.is_kind(*OPERATOR_KINDS).any()):
        op_ns = np.full(len(functions), np.nan)
    measures = {
        CALLS: calls,
        Column("primitive_calls", "count", "primitive"): primitive_calls,
        SELF: self_ns,
        TOTAL: total_ns,
        Column("op_ns", "ns", "in ops"): op_ns,
        Column("self_per_call_ns", "ns", "self/call"): divide(self_ns, calls),
        Column("total_per_call_ns", "ns", "total/call"): divide(total_ns, primitive_calls),
    }
    samples = sample_measures(profile, functions)
    background_ns = functions.sum(nodes.self_ns, attribution.in_background)
    order = largest_first(self_ns - background_ns, self_ns, total_ns, *samples.values())
    table = tabulate("functions", KEYS, functions.labels, measures | samples, order)
    if profile.is_kind(Kind.GC).any():
        table.notes.append("Garbage collection has a row, and is in no function's self time.")
    if (background_ns > 0).any():
        table.notes.append("Time on side threads that ran no operator does not affect the order.")
    return table


def lacks(attribution: Attribution) -> str | None:
    profile, nodes = attribution.profile, attribution.nodes
    functions = profile.is_kind(*FUNCTION_KINDS)
    if not functions.any():
        hint = " (record the trace with with_stack=True)" * (
            sees_everything(profile) and not is_recording(profile)
        )
        return f"this {source_name(profile)} has no Python frames{hint}"
    timed = functions & ((nodes.calls > 0) | (nodes.cumulative_ns > 0))
    if not (timed.any() or is_sampled(profile)):
        return f"this {source_name(profile)} has no times or calls of functions"
    return None


def screen(table: Table, attribution: Attribution, options: Options) -> Table:
    shown = for_screen(table, _SHOWN, limit=options.limit)
    headings = {"self_per_call_ns": "/call", "total_per_call_ns": "/call"}
    shown.columns = [Column(c.key, c.unit, headings.get(c.key, c.heading)) for c in shown.columns]
    for row in shown.rows:
        calls, primitive = row["calls"], row["primitive_calls"]
        if None not in (calls, primitive) and calls != primitive:
            row["calls"] = f"{calls:,}/{primitive:,}"
    return shown


VIEW = View(build, lacks, screen)
