"""The calling-context tree, as native/tree.h and growth.h grow it."""

from array import array
from operator import attrgetter
from types import CodeType
from typing import NamedTuple

from hotstep.model.frames import FUNCTION_KINDS, Kind, Phase
from hotstep.record.collector import NODE_FIELDS

NODE_LIMIT = 250_000
_SYMBOL_LIMIT, _LABEL_LIMIT = 50_000, 2_000
_FOLDING_REACH, _RETURNS_THAT_FOLD = 256, 6


class Symbol(NamedTuple):
    kind: Kind
    code: CodeType | None
    name: str = ""
    file: str = ""


class Symbols(list[Symbol]):
    def __init__(self) -> None:
        self._by_name: dict[tuple[Kind, str], int] = {}
        self._labels = 0

    @property
    def is_full(self) -> bool:
        return len(self) >= _SYMBOL_LIMIT

    def of_code(self, code: CodeType) -> int:
        self.append(Symbol(Kind.PYTHON, code))
        return len(self) - 1

    def named(self, kind: Kind, name: str) -> int:
        if (kind, name) not in self._by_name:
            self._labels += kind == Kind.LABEL
            if kind == Kind.LABEL and self._labels > _LABEL_LIMIT:
                name = "(other labels)"
            elif self.is_full and kind != Kind.PYTHON:
                name = "(other names)"
            if self._by_name.setdefault((kind, name), len(self)) == len(self):
                self.append(Symbol(kind, None, name))
        return self._by_name[kind, name]


def phase_under(outer: int, begun: int | None) -> int:
    """The innermost phase wins, except that data and backward keep all that they call."""
    return outer if begun is None or outer in (Phase.DATA, Phase.BACKWARD) else begun


class Node:
    __slots__ = (*NODE_FIELDS, "above", "children", "id", "runner")

    def __init__(self, number: int, above: "Node | None", key: tuple[int, ...], phase: int) -> None:
        self.id, self.above, self.parent = number, above, above.id if above else -1
        self.symbol, self.kind, self.line, self.detail = key
        self.phase, self.fold = phase, -1
        self.runner = self  # takes its time and callees: itself, or the ancestor it folds into
        self.children: dict[tuple[int, ...], Node] = {}
        self.calls = self.nested_calls = self.self = self.cumulative = 0
        self.steady_self = self.steady_calls = self.graph_nodes = 0


class Tree:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.symbols = Symbols()
        self.inputs: dict[str, int] = {}
        self.dropped_inputs = False

    def thread(self, name: str) -> Node:
        return self._add(None, (self.symbols.named(Kind.THREAD, name), Kind.THREAD, 0, -1), 0)

    def child(self, above: Node, key: tuple[int, int, int, int], begun: int | None = None) -> Node:
        """The key is a symbol, a kind, the caller's line, and a module, origin or inputs."""
        if node := above.children.get(key):
            return node
        phase = phase_under(above.phase, begun)
        if len(self.nodes) < NODE_LIMIT:
            return self._add(above, key, phase)
        # In a full tree a new call keeps its name and phase, and loses its place.
        while above.above:
            above = above.above
        heading = self.symbols.named(Kind.GROUP, "(beyond the node limit)"), Kind.GROUP, 0, phase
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

    def rows(self) -> "array[int]":
        row = attrgetter(*NODE_FIELDS)
        return array("q", [value for node in self.nodes for value in row(node)])

    def _add(self, above: Node | None, key: tuple[int, ...], phase: int) -> Node:
        node = Node(len(self.nodes), above, key, phase)
        self.nodes.append(node)
        if above:
            above.children[key] = node
            if node.kind == Kind.PYTHON and (target := _fold_target(node)):
                node.runner, node.fold = target, target.id
        return node


def _fold_target(node: Node) -> Node | None:
    """A cycle folds once it has gone round twice. A wrapper that merely appears again must not."""
    path: list[Node] = []  # innermost first
    above = node.above
    while above and above.kind in FUNCTION_KINDS and above.phase == node.phase:
        path.append(above)
        above = above.above if len(path) < _FOLDING_REACH else None
    symbols = [caller.symbol for caller in path]
    if node.symbol not in symbols:
        return None
    at = symbols.index(node.symbol)
    went_round_twice = set(symbols[: at + 1]) <= set(symbols[at + 1 :])
    return (
        path[at] if went_round_twice or symbols.count(node.symbol) >= _RETURNS_THAT_FOLD else None
    )
