"""The tree as a flame graph draws it: calls from different lines merged, and the small pruned."""

from dataclasses import dataclass

import numpy as np

from hotstep.model.call_paths import merge_call_paths
from hotstep.model.frames import FUNCTION_KINDS, Kind
from hotstep.model.nodes import NONE, Indices, Mask, Measures
from hotstep.model.table import Unit
from hotstep.model.units import counted
from hotstep.views import tree
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.rows import is_measured
from hotstep.views.analysis.samples import is_sampled
from hotstep.views.analysis.source import source_name
from hotstep.views.analysis.steady import steady_nodes

MOST_FRAMES = 6000
LEAST_SHARE = 1e-5
MOST_LEVELS = 300
_NEVER_PRUNED = 1000  # frames


@dataclass(frozen=True, eq=False)
class Width:
    """Something that a frame's width can stand for."""

    title: str
    unit: Unit
    own: Measures
    total: Measures
    calls: Measures


@dataclass(frozen=True, eq=False)
class Flame:
    """One entry a frame, parents first. The first entry stands for everything."""

    parent: Indices
    node: Indices  # one of the nodes that it merges; NONE for the first
    widths: list[Width]
    notes: list[str]
    brief: bool


def lacks(attribution: Attribution) -> str | None:
    if attribution.profile.flat:
        return f"this {source_name(attribution.profile)} has totals, and not whole stacks"
    if reason := tree.lacks(attribution):
        return reason
    return (
        None if _measures(attribution) else f"this {source_name(attribution.profile)} has no times"
    )


def flame(attribution: Attribution, *, brief: bool) -> Flame:
    """`brief` gives the time of the frames inside torch and Python itself to their callers."""
    profile = attribution.profile
    shown = shown_nodes(attribution, brief)
    paths = merge_call_paths(profile.nodes.parent, profile.nodes.frame, shown)
    counts = ~(attribution.in_background & brief)
    widths = []
    for title, unit, values, calls in _measures(attribution):
        own = paths.sum(np.nan_to_num(values) * counts)
        total = paths.subtree_sums(own)
        called = paths.sum(np.where(shown, calls, 0))
        widths.append(Width(title, unit, own, total, np.where(called > 0, called, np.nan)))

    notes = []
    if (~shown & profile.is_kind(*FUNCTION_KINDS)).any():
        notes.append("Frames inside torch and Python itself count as their caller's self time.")
    if (attribution.nodes.self_ns[~counts] > 0).any():
        notes.append("Side threads that ran no operator are left out.")
    if (shown & profile.is_kind(Kind.PROCESS, Kind.THREAD) & (profile.total_ns > 0)).any():
        notes.append("Threads and processes are added up, though they ran at the same time.")
    if len(profile.ranks) > 1:
        notes.append(f"The {len(profile.ranks):,} ranks are added up.")
    share = np.max([width.total / (width.total[0] or 1) for width in widths], axis=0)
    kept, pruned = _prune(share, paths.depth)
    place = np.full(len(paths) + 1, NONE, np.int32)  # the spare entry keeps NONE as NONE
    place[kept] = np.arange(len(kept))
    widths = [Width(w.title, w.unit, w.own[kept], w.total[kept], w.calls[kept]) for w in widths]
    parent, node = place[paths.parent[kept]], paths.first_node[kept]
    return Flame(parent, node, widths, [*pruned, *notes], brief)


def _measures(attribution: Attribution) -> list[tuple[str, Unit, Measures, Measures]]:
    """Each one's title and unit, and each node's own amount and calls."""
    profile, nodes, steady = (
        attribution.profile,
        attribution.nodes,
        steady_nodes(attribution.profile),
    )
    measures: list[tuple[str, Unit, Measures, Measures]] = []
    if steps := steady.steps:
        title = "A step, after warm-up"
        measures.append((title, "ns", steady.self_ns / steps, steady.calls / steps))
    measures.append(("All that was recorded", "ns", nodes.self_ns, nodes.calls))
    measures.append(("Device time", "ns", attribution.device_ns, nodes.calls))
    if is_sampled(profile):
        measures.append(("Samples", "count", nodes.stack_samples, nodes.calls))
    return [each for each in measures if is_measured(each[2]) and np.nansum(each[2]) > 0]


def shown_nodes(attribution: Attribution, brief: bool) -> Mask:
    profile, nodes = attribution.profile, attribution.nodes
    shown = np.ones(len(nodes), bool)
    if brief:
        called_by_own = nodes.of_parent(attribution.is_own, False)
        shown = ~profile.is_kind(*FUNCTION_KINDS) | attribution.is_own | called_by_own
    threads = profile.is_kind(Kind.THREAD) & ~(attribution.in_background & brief)
    for headings in (profile.is_kind(Kind.PROCESS), threads):
        if headings.sum() == 1:  # the only one of its kind says nothing
            shown &= ~headings
    return shown


def _prune(share: Measures, depth: Indices) -> tuple[Indices, list[str]]:
    """A parent is no narrower than its child and comes first, so what is kept is a tree."""
    drawn = share > 0
    drawn[0] = True
    deep = drawn & (depth > MOST_LEVELS)
    order = np.flatnonzero(drawn & ~deep)
    order = order[np.argsort(-share[order], kind="stable")]
    notes = []
    size = min(MOST_FRAMES, max(int((share[order] >= LEAST_SHARE).sum()), _NEVER_PRUNED))
    if len(order) > size:
        notes.append(
            f"Pruned: {len(order) - size:,} of {int(drawn.sum()) - 1:,} frames, none wider than"
            f" {max(100 * share[order[size]], 100 * LEAST_SHARE):.2g}% of the whole. Their time is"
            " still in their callers' totals."
        )
    if deep.any():
        frames = counted(deep.sum(), "frame")
        notes.append(f"Pruned: {frames} deeper than {MOST_LEVELS} levels.")
    return np.sort(order[:size]).astype(np.int32), notes
