"""What views say of compiled code: closed regions, fused kernels and graph breaks."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from hotstep.model import torch_names as names
from hotstep.model.frames import Frame, Kind
from hotstep.model.nodes import NONE, Indices, Mask, Measures
from hotstep.model.profile import Profile
from hotstep.model.run import GraphBreak, Location
from hotstep.model.table import Row
from hotstep.views.analysis.attribution import Attribution, at, holds
from hotstep.views.analysis.grouping import Grouping, by_line
from hotstep.views.analysis.module_totals import ModuleTotals

INSIDE_COMPILED = (
    "Modules inside a region that stays one call are not told apart, and count towards the module"
    " that called it. To see each block, compile the blocks one by one."
)
FUSED = (
    "A fused kernel's time and bytes are shared among its lines and modules in proportion to the"
    " elements that their operators work on."
)


def _where(profile: Profile, found: list[bool]) -> Mask:
    """The nodes of the frames that were found."""
    return np.array(found, bool)[profile.nodes.frame]


def inside_compiled(attribution: Attribution, totals: ModuleTotals) -> Mask:
    """For each module, whether it was never seen to run though an owner ran a closed region."""
    profile, nodes = attribution.profile, attribution.nodes
    is_closed = attribution.rewritten.regions
    is_script = _where(
        profile, [f.name == "forward" and f.kind == Kind.SCRIPT for f in profile.frames]
    )
    inside = np.zeros(len(profile.modules), bool)
    if not (is_closed | is_script).any():
        return inside
    is_inlined = attribution.rewritten.in_wrapper
    is_closed = is_closed & (nodes.subtree_sums(is_inlined & profile.is_kind(Kind.MODULE)) == 0)
    callers = attribution.charged_module_node[is_closed | (is_script & ~is_inlined)]
    compiled = set(nodes.module[callers[callers != NONE]].tolist())
    everywhere = np.ones(len(nodes), bool)
    ran = totals.sum(everywhere.astype(np.float64), everywhere) > 0
    for index, module in enumerate(profile.modules):
        if module.parent in compiled:
            compiled.add(index)
            inside[index] = not ran[index]
    return inside


# Fused kernels


def fused_parts(attribution: Attribution) -> Mask:
    """The nodes with a lesser share of a kernel. Its calls are counted with the greatest."""
    profile = attribution.whole.profile
    is_kernel = [
        frame.kind == Kind.OPERATOR and bool(re.match(names.FUSED_KERNEL, frame.name))
        for frame in profile.frames
    ]
    return np.asarray(_where(profile, is_kernel) & (profile.nodes.calls == 0))


def fused_places(attribution: Attribution, operators: Grouping) -> dict[int, list[Row]]:
    """For each row that fuses several lines or modules, those, with the most time first."""
    profile, nodes = attribution.profile, attribution.nodes
    fused = np.isin(operators.row, operators.row[fused_parts(attribution)]) & operators.heads
    if not fused.any():
        return {}
    ns = nodes.subtree_sums(attribution.device_ns if attribution.has_device else nodes.self_ns)
    lines, module = by_line(attribution), at(nodes.module, attribution.charged_module_node)
    times: dict[int, Counter[tuple[int, int]]] = {}
    for node in np.flatnonzero(fused).tolist():
        of_row = times.setdefault(int(operators.row[node]), Counter())
        of_row[lines.row[node], module[node]] += ns[node]

    def described(line: int, module: int, share: float) -> Row:
        place = lines.labels[line] if line != NONE else {}
        return {key: place.get(key) for key in ("file", "line", "function")} | {
            "module": None if module == NONE else profile.modules[module].path,
            "percent": round(float(100 * share), 3),
        }

    return {
        row: [described(*key, ns / (parts.total() or 1)) for key, ns in parts.most_common()]
        for row, parts in times.items()
        if len(parts) > 1
    }


# Graph breaks


class Break(NamedTuple):
    place: Location  # the innermost of own code
    reason: str  # its first line
    outside: Mask  # the nodes that run outside graphs because of it, and their backward


def graph_breaks(attribution: Attribution, ns: Measures) -> list[Break]:
    """With most of `ns` first. No node is in two.

    A break runs its own line eagerly, and the whole of a function that dynamo then gives up on.
    """
    profile, nodes = attribution.profile, attribution.nodes
    if not profile.graph_breaks:
        return []
    frames, rewritten = profile.frames, attribution.rewritten
    is_open = nodes.nearest(rewritten.entries) > nodes.nearest(rewritten.graphs)
    is_open &= attribution.apart == NONE
    runs_eagerly = profile.is_kind(Kind.PYTHON) & ~rewritten.functions
    caller = at(nodes.frame, attribution.caller)

    own_files = {frames[frame].file for frame in np.unique(nodes.frame[attribution.is_own])}
    places: dict[tuple[str, int], tuple[int, Location, GraphBreak]] = {}
    head: Indices = np.full(len(nodes), NONE, np.int32)
    for one in profile.graph_breaks:
        place = next((p for p in reversed(one.stack) if p.file in own_files), one.stack[-1])
        number = places.setdefault((place.file, place.line), (len(places), place, one))[0]
        for each in one.stack:
            is_function = np.array([_is_function(frame, each) for frame in frames], bool)
            at_line = holds(is_function, caller) & (attribution.caller_line == each.line)
            # A rewritten function ends at its one break, whose line torch 2.6 does not keep.
            is_named = np.array([_is_function(frame, each, exactly=True) for frame in frames], bool)
            in_piece = holds(is_named, caller) & holds(rewritten.functions, attribution.caller)
            is_resumed = bool(re.match(names.RESUMED, each.function))
            head[at_line | (in_piece & ((head == NONE) | is_resumed))] = number
            head[is_function[nodes.frame] & runs_eagerly & (head == NONE)] = number
    # A disabled function and a graph can be called through one wrapper.
    wrappers = rewritten.added_calls & ~rewritten.functions
    disabled = attribution.is_own & runs_eagerly & nodes.of_parent(wrappers, False)
    head[disabled] = nodes.of_parent(head)[disabled]
    head[rewritten.added_calls | rewritten.regions] = NONE
    nearest = nodes.nearest((head != NONE) | rewritten.added_calls | rewritten.regions)
    of_node = np.where(is_open, at(head, nearest), NONE)
    of_node = np.where(of_node == NONE, at(of_node, attribution.forward_node), of_node)
    found = [
        Break(place, one.reason.strip().partition("\n")[0], of_node == number)
        for number, place, one in places.values()
    ]
    return sorted(found, key=lambda one: -ns[one.outside].sum())


def _is_function(frame: Frame, place: Location, exactly: bool = False) -> bool:
    """Unless `exactly`, the rest of a function after a break is that function too."""
    if frame.file != place.file:
        return False
    if exactly:
        return frame.name.rpartition(".")[2] == place.function
    name, other = (re.sub(names.RESUMED, r"\1", n) for n in (frame.name, place.function))
    return name.rpartition(".")[2] == other
