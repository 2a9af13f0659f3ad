"""One function's callers and callees."""

import numpy as np

from hotstep.errors import HotstepError
from hotstep.model.frames import Frame, Kind
from hotstep.model.nodes import Indices, Mask
from hotstep.model.table import HEADING, INDENT, Column, Row, Table
from hotstep.views.analysis.attribution import Attribution, at, holds
from hotstep.views.analysis.definition import Options
from hotstep.views.analysis.grouping import describe, group, with_callees
from hotstep.views.analysis.rows import (
    CALLS,
    DEVICE,
    NODE_KEYS,
    SELF,
    TOTAL,
    largest_first,
    tabulate,
)
from hotstep.views.analysis.samples import SAMPLE_KEYS, sample_measures
from hotstep.views.analysis.selection import SCREEN_ROWS, for_screen

SHOWN = ("name", "process", "calls", "self_ns", "total_ns", "device_ns", *SAMPLE_KEYS, "place")
_RELATIONS = ("caller", "focus", "callee")  # a row's depth is its relation's place here
_MOST_MATCHES = 5


def build(attribution: Attribution, wanted: str) -> Table:
    """A caller's row has the function's calls and time when called from there."""
    profile, nodes = attribution.profile, attribution.nodes
    matches = _matches(attribution, wanted)
    parts = []
    for frame in matches[:_MOST_MATCHES]:
        focused = nodes.frame == frame
        wrappers = profile.is_kind(Kind.MODULE, Kind.LABEL) & ~focused
        caller = nodes.of_parent(nodes.nearest(~wrappers))
        called = holds(focused, caller) & ~wrappers
        has_caller = focused & ~(profile.flat & holds(profile.is_kind(Kind.THREAD), caller))
        parts += [
            _related(attribution, "caller", has_caller & (caller >= 0), at(nodes.frame, caller)),
            _related(attribution, "focus", focused, nodes.frame),
            _related(attribution, "callee", called, nodes.frame),
        ]
    table = Table("tree", parts[1].columns, [row for part in parts for row in part.rows])
    if len(matches) > 1:
        table.notes.append(
            f"{len(matches):,} functions match {wanted!r}"
            + f", of which these are the slowest {_MOST_MATCHES}" * (len(matches) > _MOST_MATCHES)
            + "; --focus FILE:LINE picks one."
        )
    return table


def _related(attribution: Attribution, relation: str, chosen: Mask, frame: Indices) -> Table:
    def label(node: int) -> Row:
        found = attribution.profile.frames[frame[node]]
        kind, depth = Kind(found.kind).name.lower(), _RELATIONS.index(relation)
        return {"depth": depth, "kind": kind, **describe(found), "relation": relation}

    nodes, rows = attribution.nodes, group(attribution, chosen, [frame], label, chosen)
    total_ns, device_ns = with_callees(attribution, rows)
    measures = {CALLS: rows.sum(nodes.calls), SELF: rows.sum(nodes.self_ns)}
    measures |= {TOTAL: total_ns, DEVICE: device_ns}
    samples = sample_measures(attribution.profile, rows)
    order = largest_first(measures[TOTAL], *reversed(samples.values()), measures[CALLS])
    measures |= samples
    return tabulate("tree", [*NODE_KEYS, Column("relation")], rows.labels, measures, order)


def _matches(attribution: Attribution, wanted: str) -> list[int]:
    """The frames that fit best, slowest first: by whole name, by its last parts, or by any part."""

    def fit(frame: Frame) -> int:
        if frame.name == wanted or f"/{frame.file}:{frame.line}".endswith(f"/{wanted}"):
            return 3
        if frame.name.endswith((f".{wanted}", f"::{wanted}", f" {wanted}>", f".{wanted}>")):
            return 2
        return int(wanted.casefold() in frame.name.casefold())

    nodes, frames = attribution.nodes, attribution.profile.frames
    fits = {index: fit(frames[index]) for index in np.unique(nodes.frame).tolist()}
    if not (best := max(fits.values(), default=0)):
        raise HotstepError(
            f"nothing in the tree is named {wanted!r}; the functions and ops views list the names"
        )
    total_ns = np.bincount(nodes.frame, np.nan_to_num(nodes.cumulative_ns))
    return sorted((index for index in fits if fits[index] == best), key=lambda i: -total_ns[i])


def screen(table: Table, options: Options) -> Table:
    if options.reorders:
        return for_screen(table, ("relation", *SHOWN), limit=options.limit)
    shown = for_screen(table, SHOWN, limit=len(table.rows))
    rows, shown.rows = shown.rows, []
    previous, run, left_out = None, 0, 0
    for row in rows:
        run = run + 1 if row["relation"] == previous else 0
        if not run:
            heading = {"caller": "Called by", "focus": "In all", "callee": "It calls"}
            shown.rows.append({HEADING: heading[row["relation"]]})
        previous = row["relation"]
        if options.limit is None and run >= SCREEN_ROWS // 2:
            left_out += 1
        else:
            shown.rows.append(row | {INDENT: 1})
    if left_out:
        shown.notes.append(f"{left_out:,} cheaper rows are left out; --limit N shows more.")
    return shown
