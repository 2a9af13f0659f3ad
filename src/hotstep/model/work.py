"""From the inputs that were seen to each node's FLOPs, bytes and signatures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotstep.model.bytes import bytes_a_call
from hotstep.model.flops import FORMULAS, flops_a_call
from hotstep.model.frames import Frame, Kind
from hotstep.model.inputs import Inputs, Signatures, arguments_of, joined, signature_of, tensors_of
from hotstep.model.nodes import NONE, Mask, Measures, Nodes
from hotstep.model.notes import Note, Topic
from hotstep.model.torch_names import ALLOCATIONS, VIEWS


@dataclass(frozen=True, eq=False)
class Seen:
    """One entry for each kind of inputs of each node, in the order in which they first came."""

    inputs: Sequence[Inputs]
    node: NDArray[Any]
    which: NDArray[Any]  # into inputs
    calls: NDArray[Any]  # only the proportions among one node's entries matter
    denormals: Measures | None = None


@dataclass(frozen=True, eq=False)
class Work:
    flops: Measures
    bytes: Measures
    signatures: Signatures
    notes: list[str]


def measure_work(nodes: Nodes, frames: list[Frame], seen: Seen) -> Work:
    """The calls that were looked at stand for all of their node's calls."""
    calls = np.nan_to_num(nodes.calls)
    looked = np.bincount(seen.node, seen.calls, len(nodes))
    share = seen.calls / looked[seen.node]

    def mean(values: list[float]) -> Measures:
        sums = np.bincount(seen.node, np.array(values)[seen.which] * share, len(nodes))
        return np.where(looked > 0, sums, np.nan)

    each_flops, each_bytes, table = [], [], []
    for inputs in seen.inputs:
        tensors, arguments = tensors_of(inputs) or [], arguments_of(inputs)
        each_flops.append(flops_a_call(inputs) if inputs.name in FORMULAS else 0)
        each_bytes.append(bytes_a_call(inputs.name, tensors, arguments))
        table.append(signature_of(tensors, arguments))

    names = [frame.name if frame.kind == Kind.OPERATOR else "" for frame in frames]
    has_formula, counted_calls = _counted_calls(nodes, names, calls)
    flops = np.where(counted_calls > 0, mean(each_flops) * counted_calls, 0.0)
    # Under autocast or vmap an operator calls itself, and the inner call has the real inputs.
    again = (nodes.frame == nodes.of_parent(nodes.frame)) & (nodes.parent != NONE)
    own_calls = np.maximum(calls - np.bincount(nodes.parent[again], calls[again], len(nodes)), 0)
    own_calls = np.where(has_formula, counted_calls, own_calls)
    moves = np.array([bool(n) and n not in VIEWS and n not in ALLOCATIONS for n in names], bool)
    moved = np.where(moves[nodes.frame] & (own_calls > 0), mean(each_bytes) * own_calls, 0.0)

    denormals = np.full(len(share), np.nan) if seen.denormals is None else seen.denormals
    entries = seen.node.astype(np.int32), seen.which.astype(np.int32)
    signatures = joined([Signatures(table, *entries, share * calls[seen.node], denormals)])
    unknown = sorted({names[frame] for frame in np.unique(nodes.frame[np.isnan(flops)])})
    note = Note(
        f"The FLOPs of {', '.join(unknown)} do not follow from what was recorded, so rows that "
        "include them have none.",
        Topic.ROOFLINE,
    )
    return Work(np.rint(flops), np.rint(moved), signatures, [note] if unknown else [])


def _counted_calls(nodes: Nodes, names: list[str], calls: Measures) -> tuple[Mask, Measures]:
    """Which nodes have a formula for their FLOPs, and for how many calls it counts.

    An operator includes those that it runs. But one that only passes its work on to another of its
    family, as under autocast or vmap, leaves the count to that one, which has the real shapes.
    """
    formulas = [FORMULAS.get(name) for name in names]
    family = np.array([f.family if f else NONE for f in formulas], np.int8)[nodes.frame]
    is_helper = np.array([bool(f and f.is_helper) for f in formulas], bool)[nodes.frame]
    known = family != NONE
    above = nodes.of_parent(nodes.nearest(known))
    inner = known & (above != NONE)
    is_part = inner & (is_helper | (family != family[above]))
    counted = known & (nodes.nearest(is_part) == NONE)
    passed_on = np.bincount(above[inner & counted], calls[inner & counted], len(nodes))
    return known, np.where(counted, np.maximum(0, calls - passed_on), 0)
