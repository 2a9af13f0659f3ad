"""The calling-context tree, as native/tree.h and growth.h grow it."""

from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotstep.model.frames import FUNCTION_KINDS, Kind
from hotstep.model.phases import BEGUN_BY_KIND, phase_under
from hotstep.record.spool.records import Symbol
from hotstep.record.writer.capture import NODE, NODE_KEYS, NODE_MEASURES

NODE_LIMIT = 250_000
_SYMBOL_LIMIT, _LABEL_LIMIT = 50_000, 2_000
_FOLDING_REACH, _RETURNS_THAT_FOLD = 256, 6


class Symbols(list[Symbol]):
    def __init__(self) -> None:
        self._numbers: dict[Symbol, int] = {}
        self._labels = 0

    def number(self, symbol: Symbol) -> int:
        if (known := self._numbers.get(symbol)) is not None:
            return known
        self._labels += symbol.kind == Kind.LABEL
        if symbol.kind == Kind.LABEL and self._labels > _LABEL_LIMIT:
            symbol = Symbol(Kind.LABEL, "(other labels)")
        elif len(self) >= _SYMBOL_LIMIT and symbol.kind != Kind.PYTHON:
            symbol = Symbol(symbol.kind, "(other names)")
        if self._numbers.setdefault(symbol, len(self)) == len(self):
            self.append(symbol)
        return self._numbers[symbol]


class Node:
    __slots__ = (*NODE_KEYS, *NODE_MEASURES, "above", "children", "id", "runner")

    def __init__(self, number: int, above: "Node | None", key: tuple[int, ...], phase: int) -> None:
        self.id, self.above, self.parent = number, above, above.id if above else -1
        self.symbol, self.kind, self.line, self.detail = key
        self.phase, self.fold = phase, -1
        self.runner = self  # takes its time and callees: itself, or the ancestor it folds into
        self.children: dict[tuple[int, ...], Node] = {}
        self.forget()

    def forget(self) -> None:
        self.calls = self.nested_calls = self.self = self.cumulative = self.graph_nodes = 0
        self.forget_steps()

    def forget_steps(self) -> None:
        self.steady_self = self.steady_calls = self.between_self = self.between_calls = 0
        self.loop_faults = 0


class Tree:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.symbols = Symbols()
        self.inputs: dict[str, int] = {}
        self.dropped_inputs = False

    def thread(self, name: str) -> Node:
        return self._add(
            None, (self.symbols.number(Symbol(Kind.THREAD, name)), Kind.THREAD, 0, -1), 0
        )

    def child(self, above: Node, key: tuple[int, int, int, int]) -> Node:
        """The key is a symbol, a kind, the caller's line, and a module, origin or inputs."""
        if node := above.children.get(key):
            return node
        kind = Kind(key[1])
        begun = self.symbols[key[0]].begins if kind == Kind.PYTHON else BEGUN_BY_KIND.get(kind)
        phase = phase_under(above.phase, begun)
        if len(self.nodes) < NODE_LIMIT:
            return self._add(above, key, phase)
        # In a full tree a new call keeps its name and phase, and loses its place.
        while above.above:
            above = above.above
        group = self.symbols.number(Symbol(Kind.GROUP, "(beyond the node limit)"))
        heading = group, Kind.GROUP, 0, phase
        above = above.children.get(heading) or self._add(above, heading, phase)
        key = key[0], key[1], 0, -1
        return (
            above
            if key[1] == Kind.MODULE
            else above.children.get(key) or self._add(above, key, phase)
        )

    def inputs_of(self, shapes: str) -> int:
        """Shapes that never repeat must not use up the nodes."""
        if shapes not in self.inputs and len(self.nodes) >= NODE_LIMIT // 2:
            self.dropped_inputs = True
            return -1
        return self.inputs.setdefault(shapes, len(self.inputs))

    def rows(self) -> NDArray[Any]:
        return np.array(list(map(attrgetter(*NODE_KEYS, *NODE_MEASURES), self.nodes)), NODE)

    def _add(self, above: Node | None, key: tuple[int, ...], phase: int) -> Node:
        node = Node(len(self.nodes), above, key, phase)
        self.nodes.append(node)
        if above:
            above.children[key] = node
            if node.kind == Kind.PYTHON and (target := self._fold_target(node)):
                node.runner, node.fold = target, target.id
        return node

    def _fold_target(self, node: Node) -> Node | None:
        """The rule of native/folding.h, which gives the reasons."""
        path: list[Node] = []  # innermost first
        above, module, in_module = node.above, None, _FOLDING_REACH
        while above and above.phase == node.phase and len(path) < _FOLDING_REACH:
            if above.kind == Kind.MODULE and module in (None, above.detail):
                module, in_module = above.detail, len(path)
            elif above.kind in FUNCTION_KINDS:
                path.append(above)
            else:
                break
            above = above.above
        symbols = [caller.symbol for caller in path[:in_module]]
        if node.symbol not in symbols:
            return None
        at, author = symbols.index(node.symbol), self.symbols[node.symbol].author
        if any(self.symbols[between].author > author for between in symbols[:at]):
            return None
        went_round_twice = set(symbols[: at + 1]) <= set(symbols[at + 1 :])
        keeps_returning = symbols.count(node.symbol) >= _RETURNS_THAT_FOLD
        is_crowded = len(self.nodes) > NODE_LIMIT // 4
        return path[at] if went_round_twice or keeps_returning or is_crowded else None
