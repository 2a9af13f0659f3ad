"""Ties each backward call to the forward operator that made its autograd node."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotstep.formats.trace.calls import Calls
from hotstep.formats.trace.events import Events, Numbers
from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE, Indices, Mask
from hotstep.model.torch_names import (
    ACCUMULATE_GRAD,
    BACKWARD_PREFIX,
    COPY_SLICES,
    NODE_AFFIXES,
    SCRIPTED_BACKWARD,
)

Positions = NDArray[np.intp]

_THREADS_TRIED = 64
_AFFIXES = re.compile(NODE_AFFIXES)


@dataclass(frozen=True, eq=False)
class Graph:
    """One entry a call."""

    origin: Indices  # of a BACKWARD call, or NONE
    records: Mask  # an operator that ran while autograd was recording
    made_node: Mask


def link_backward(events: Events, calls: Calls) -> Graph:
    sequence = calls.of_events(events.sequence)
    made_on = calls.of_events(events.forward_thread)
    is_backward = calls.kind == Kind.BACKWARD
    # In some versions only the node has the number, and not the call that wraps it.
    inner = np.flatnonzero((made_on > 0) & is_backward[calls.parent] & ~is_backward)
    inner = inner[sequence[calls.parent[inner]] < 0]
    sequence[calls.parent[inner]], made_on[calls.parent[inner]] = sequence[inner], made_on[inner]
    records = (sequence >= 0) & (made_on <= 0) & (calls.kind == Kind.OPERATOR)
    forward, backward = np.flatnonzero(records), np.flatnonzero(is_backward & (sequence >= 0))
    ran_on = events.thread[calls.event[forward]]  # each numbers its nodes, wherever it is shown
    order = np.argsort(ran_on, kind="stable")
    threads = np.split(forward[order], np.flatnonzero(np.diff(ran_on[order])) + 1)
    threads = sorted((own for own in threads if len(own)), key=len, reverse=True)
    _renumber_copy_slices(calls, sequence, forward, backward)

    origin = np.full(len(calls), NONE, np.int32)
    for thread_id in np.unique(made_on[backward])[:_THREADS_TRIED] if threads else ():
        nodes = backward[made_on[backward] == thread_id]
        choices = [_last_before(calls, sequence, own, nodes) for own in threads[:_THREADS_TRIED]]
        origin[nodes] = choices[0] if len(choices) == 1 else _likeliest(calls, nodes, choices)
    _link_torchscript(calls, sequence, origin, threads)
    made_node = np.zeros(len(calls), bool)
    made_node[origin[origin != NONE]] = True
    for own in threads:
        made_node[own[:-1][np.diff(sequence[own]) > 0]] = True
    _charge_accumulation(calls, origin, np.flatnonzero(is_backward))
    return Graph(origin, records, made_node)


def _renumber_copy_slices(
    calls: Calls, sequence: Numbers, forward: Positions, backward: Positions
) -> None:
    """An operator that changes a view in place makes a second node, whose number none reports."""
    nodes = backward[calls.where(lambda f: f.name.endswith(COPY_SLICES))[backward]]
    if len(nodes):
        in_place = forward[calls.where(lambda f: f.name.endswith("_"))[forward]]
        # Between the two there may be a clone, of what the operator is about to overwrite.
        follows = [np.isin(sequence[nodes] - gap, sequence[in_place]) for gap in (1, 2)]
        sequence[nodes] -= np.select(follows, (1, 2)).astype(sequence.dtype)


def _last_before(calls: Calls, sequence: Numbers, forward: Positions, nodes: Positions) -> Indices:
    """Several operators report one number, and the last of them made the node."""
    numbers, number = np.unique(sequence[forward], return_inverse=True)
    keys = np.sort(number * len(forward) + np.arange(len(forward)))
    earlier = np.searchsorted(calls.start[forward], calls.start[nodes], side="right")
    wanted = np.searchsorted(numbers, sequence[nodes]) * len(forward) + earlier
    at = np.searchsorted(keys, wanted) - 1
    found = forward[keys[at] % len(forward)]
    matched = (at >= 0) & (sequence[found] == sequence[nodes])
    return np.where(matched, found, NONE).astype(np.int32)


def _likeliest(calls: Calls, nodes: Positions, choices: list[Indices]) -> Indices:
    """Each thread counts from 0, and a trace does not say which one a `Fwd thread id` means.

    It is the one whose operators are named like the nodes, as aten::addmm is like AddmmBackward0.
    """
    stems: dict[str, int] = {}
    names = (frame.name.removeprefix(BACKWARD_PREFIX)[-100:] for frame in calls.frames)
    stem = np.array(
        [stems.setdefault(_AFFIXES.sub("", name).lower(), len(stems)) for name in names]
    )

    def score(found: Indices) -> tuple[int, int]:
        alike = stem[calls.frame[found]] == stem[calls.frame[nodes]]
        return int((alike & (found != NONE)).sum()), int((found != NONE).sum())

    return max(choices, key=score)


def _link_torchscript(
    calls: Calls, sequence: Numbers, origin: Indices, threads: list[Positions]
) -> None:
    """A scripted graph makes its node with no operator, so its number is that of earlier ones.

    The first operator to report a higher number runs inside the scripted function.
    """
    nodes = np.flatnonzero(calls.where(lambda f: f.name.endswith(SCRIPTED_BACKWARD)))
    nodes = nodes[calls.kind[nodes] == Kind.BACKWARD]
    origin[nodes] = NONE
    if not len(nodes) or not threads:
        return
    forward = threads[0]
    at = np.searchsorted(np.maximum.accumulate(sequence[forward]), sequence[nodes], side="right")
    first = forward[np.minimum(at, len(forward) - 1)]
    scripted = calls.nearest(calls.where(lambda f: f.kind == Kind.OPERATOR and "::" not in f.name))
    follows = (sequence[first] - 1 == sequence[nodes]) & (calls.start[first] < calls.start[nodes])
    origin[nodes[follows]] = scripted[first[follows]]


def _charge_accumulation(calls: Calls, origin: Indices, backward: Positions) -> None:
    """AccumulateGrad has no number, but runs straight after the node that gave it a gradient."""
    accumulates = calls.where(lambda frame: frame.name.endswith(ACCUMULATE_GRAD))[backward]
    by_parent = np.argsort(calls.parent[backward], kind="stable")
    backward, accumulates = backward[by_parent], accumulates[by_parent]
    giver = backward[np.maximum.accumulate(np.where(accumulates, 0, np.arange(len(backward))))]
    charged = accumulates & (calls.parent[giver] == calls.parent[backward])
    origin[backward[charged]] = origin[giver[charged]]
