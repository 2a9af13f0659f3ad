"""Finds the operator of dynamo's graph that each of inductor's came from.

Only dynamo's has whole stacks and modules, and only its lines are of today's source: a cache keeps
those of the day that it was filled. Inductor's forward graph follows it in order, and the backward
graph in reverse. So they are aligned as sequences are, by the text of their lines, the tensors that
they share and the kinds of their operators.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from hotstep.model import torch_names as names
from hotstep.model.nodes import Mask, Measures
from hotstep.record.spool.records import CompiledGraph
from hotstep.record.writer.compiled.graph import Graph, Operator, Source

Origins = dict[str, int]  # for an operator's name, an index into CompiledGraph.traced

_SAME_CODE, _SHARED_TENSOR, _BOTH_PRODUCTS, _SAME_KIND, _SAME_LINE = 3, 3, 2, 1, 0.5
_LIVE_VALUE = 0.01  # one operator's parts end where the fewest values are in use
_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)\n(?! *File ")(.*)')


def stack_of(text: str) -> list[Source]:
    """Outermost first."""
    return [
        Source(f, int(line), name, code.strip()) for f, line, name, code in _FRAME.findall(text)
    ]


class Alignment:
    def __init__(self, compiled: CompiledGraph, graph: Graph) -> None:
        traced = compiled.traced
        self._graph, self._size = graph, len(traced)
        self.stacks = [stack_of(one.stack) for one in traced]
        innermost = [stack[-1] if stack else None for stack in self.stacks]
        self._codes: dict[object, int] = {}
        self._code = np.array(
            [self._codes.setdefault(_code(s), len(self._codes)) for s in innermost]
        )
        self._line = np.array([source.line if source else -1 for source in innermost])
        self._kinds, self._kind = np.unique([one.kind for one in traced], return_inverse=True)
        self._by_kind: dict[tuple[str, bool], Measures] = {}

        # The traced operators that make or read each value.
        self._touching: defaultdict[str, set[int]] = defaultdict(set)
        if len(compiled.inputs) == len(graph.arguments):
            argument = dict(zip(compiled.inputs, graph.arguments, strict=True))
            for index, one in enumerate(traced):
                for name in argument.keys() & one.inputs:
                    self._touching[argument[name]].add(index)
        self.forward = self._align_forward(compiled.outputs)
        for name, index in self.forward.items():
            for value in (name, *graph.operators[name].inputs):
                self._touching[value].add(index)

    def backward(self, graph: Graph) -> Origins:
        forward = self._graph
        saved = [n for n in graph.arguments if n in graph.tensors and names.TANGENT not in n]
        # A saved value can have been renamed since, but the two graphs keep one order.
        kept = dict(
            zip(saved[::-1], [name for name in forward.outputs if name][::-1], strict=False)
        )
        origins: Origins = {}
        for name, one in graph.operators.items():
            same = forward.operators.get(name)
            if same and (same.kind, same.source) == (one.kind, one.source) and _is_plain(one):
                origins[name], kept[name] = self.forward[name], name  # it is computed again
        gradient_of = dict(zip(graph.outputs, forward.arguments, strict=False))

        def shared(one: Operator) -> list[str]:
            values = [kept.get(name) for name in _factors(one)]
            return [name for name in (*values, gradient_of.get(one.name)) if name]

        rest = [one for one in graph.operators.values() if one.name not in origins]
        return origins | self._align(rest, [shared(one) for one in rest], is_reversed=True)

    def _align_forward(self, results: int) -> Origins:
        graph = self._graph
        # Parts of backward that need no gradient are moved here, out of order.
        needed = {*graph.outputs[: results or None]}
        for one in reversed(graph.operators.values()):
            if one.name in needed or not (one.name in graph.users or one.name in graph.outputs):
                needed |= {one.name, *one.inputs}
        ordered = [one for one in graph.operators.values() if one.name in needed]
        origins = self._align(ordered, [_factors(one) for one in ordered], is_reversed=False)
        for one in graph.operators.values():
            if one.name not in origins:
                near = max((origins[name] for name in one.inputs if name in origins), default=0)
                origins[one.name] = self._settle(one, _factors(one), near)
        return origins

    def _align(
        self, operators: list[Operator], shared: list[Sequence[str]], is_reversed: bool
    ) -> Origins:
        """The best choice that never goes back, by Viterbi's algorithm."""
        best, trail = np.zeros(self._size), []
        for one, values, live in zip(operators, shared, _live_values(operators), strict=True):
            so_far = np.maximum.accumulate(best)
            moved = np.append(-np.inf, so_far[:-1]) - _LIVE_VALUE * (live + 1)
            trail.append((np.packbits(moved > best), np.packbits(best == so_far)))
            scores = self._scores(one, values)
            best = np.maximum(best, moved) + (scores[::-1] if is_reversed else scores)
        origins, at = {}, int(best.argmax())
        for index in reversed(range(len(operators))):
            one, near = operators[index], self._size - 1 - at if is_reversed else at
            origins[one.name] = self._settle(one, shared[index], near)
            has_moved, is_record = map(np.unpackbits, trail[index])
            if has_moved[at]:
                at = int(np.flatnonzero(is_record[:at])[-1])
        return origins

    def _settle(self, one: Operator, shared: Sequence[str], near: int) -> int:
        """Inductor moves some operators, and those go to the nearest that fits best."""
        same_code = self._same_code(one)
        if not one.is_product and (same_code[near] or not same_code.any()):
            return near
        scores = self._scores(one, shared)
        scores = scores if one.is_product else scores * same_code + same_code
        fitting = np.flatnonzero(scores == scores.max())
        return int(fitting[np.abs(fitting - near).argmin()])

    def _same_code(self, one: Operator) -> Mask:
        return np.asarray(self._code == self._codes.get(_code(one.source), -1))

    def _scores(self, one: Operator, shared: Iterable[str]) -> Measures:
        same_line = self._line == (one.source.line if one.source else -1)
        scores = self._same_code(one) * (_SAME_CODE + _SAME_LINE * same_line)
        if _is_merged(one):
            scores /= 4
        for value in shared:
            if touching := self._touching.get(value):
                scores[list(touching)] += _SHARED_TENSOR / len(touching)
        key = one.kind, one.is_product
        if key not in self._by_kind:
            self._by_kind[key] = np.array([_likeness(one, k) for k in self._kinds])[self._kind]
        return np.asarray(scores + self._by_kind[key])


def _code(source: Source | None) -> tuple[str, str] | None:
    return source and (source.function, source.code)


def _likeness(one: Operator, traced: str) -> float:
    if re.search(names.TRACED_PRODUCT, traced):
        return _BOTH_PRODUCTS if one.is_product else -float(one.kind not in names.BESIDE_PRODUCTS)
    word = traced.strip("_").removeprefix("native_")
    parts = (kinds for name, kinds in names.DECOMPOSITIONS.items() if name in word)
    is_part = any(one.kind in kinds.split() for kinds in parts)
    return _SAME_KIND * (is_part or word == one.kind or (len(word) > 3 and word in one.kind))


def _is_plain(one: Operator) -> bool:
    """Names that inductor's own passes gave are not shared between the two graphs."""
    return not re.search(names.REWRITTEN, one.name)


def _is_merged(one: Operator) -> bool:
    """`x + a @ b` becomes one product, with the line of the sum."""
    return one.is_product and not _is_plain(one) and len(one.inputs) == 3


def _factors(one: Operator) -> Sequence[str]:
    return one.inputs[1:] if _is_merged(one) else one.inputs


def _live_values(operators: list[Operator]) -> list[int]:
    """Before each operator, how many earlier results are still to be used."""
    last_use = {name: index for index, one in enumerate(operators) for name in one.inputs}
    change = np.zeros(len(operators) + 1, int)
    for index, one in enumerate(operators):
        change[index + 1] += 1
        change[last_use.get(one.name, index) + 1] -= 1
    return [int(count) for count in np.cumsum(change)[:-1]]
