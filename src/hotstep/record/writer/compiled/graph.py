"""Reads the graph that inductor generated code for, from the text that is cached with the code."""

import ast
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from hotstep.model import torch_names as names
from hotstep.model.inputs import ITEM_BYTES

_ANY_SIZE = 101  # stands for a dynamic size, so that tensors can still be compared
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // (b or 1),
}
_PLACE = re.compile(r"File: (.+?):(\d+) in (.+?), code: ?(.*)")
_ARGUMENT = re.compile(r'(\w+): "([^"]*)"')
_STATEMENT = re.compile(r' {8}(\w+)(?:: "([^"]*)")? = ([\w.]+)(.*?)(?:;  .*)?')
_VARIABLE = re.compile(r"(?<![\w.'])[A-Za-z_]\w*(?![\w.(]| =)")
_TENSOR = re.compile(r"(\w+)(\[.*?\])")


class Tensor(NamedTuple):
    dtype: str  # a key of ITEM_BYTES; empty if unknown
    shape: tuple[int, ...]
    is_static: bool

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> float:
        return self.elements * ITEM_BYTES.get(self.dtype, math.nan) if self.is_static else math.nan


class Source(NamedTuple):
    file: str
    line: int
    function: str
    code: str


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    kind: str  # such as "addmm"
    inputs: tuple[str, ...]  # the operators and arguments, looking through views
    elements: int  # that it works on
    source: Source | None  # the innermost line, when it was compiled

    @property
    def is_product(self) -> bool:
        return bool(re.search(names.GRAPH_PRODUCT, self.kind))


@dataclass
class Graph:
    arguments: list[str] = field(default_factory=list)
    operators: dict[str, Operator] = field(default_factory=dict)  # in order, and without views
    outputs: list[str | None] = field(default_factory=list)  # looking through views
    tensors: dict[str, Tensor] = field(default_factory=dict)
    items: dict[tuple[str, int], Tensor] = field(default_factory=dict)  # of several results
    users: dict[str, list[Operator]] = field(default_factory=dict)
    elements_read: dict[str, int] = field(default_factory=dict)  # by all of its users together


def tensor_of(dtype: str, sizes: ast.expr) -> Tensor:
    shape = tuple(max(_value(size), 0) for size in getattr(sizes, "elts", ()))
    return Tensor(dtype, shape, not any(isinstance(node, ast.Name) for node in ast.walk(sizes)))


def _value(size: ast.expr) -> int:
    if isinstance(size, ast.Constant) and isinstance(size.value, int):
        return size.value
    if isinstance(size, ast.BinOp) and type(size.op) in _ARITHMETIC:
        return _ARITHMETIC[type(size.op)](_value(size.left), _value(size.right))
    return _ANY_SIZE


def read_graph(text: str) -> Graph:
    graph, source = Graph(), None
    viewed: dict[str, str] = {}  # what each value is, or is a view of
    for line in text.splitlines():
        if line.startswith("    def forward("):
            for name, annotation in _ARGUMENT.findall(line):
                graph.arguments.append(name)
                if tensor := _annotated(annotation):
                    graph.tensors[name], viewed[name] = tensor, name
        elif line.lstrip().startswith("#"):
            place = _PLACE.search(line)
            source = Source(place[1], int(place[2]), place[3], place[4]) if place else None
        elif line.startswith("        return "):
            graph.outputs = [viewed.get(name) for name in re.findall(r"\w+", line)[1:]]
            break
        elif statement := _STATEMENT.fullmatch(line):
            _add(graph, viewed, statement, source)
    return graph


def _add(
    graph: Graph, viewed: dict[str, str], statement: re.Match[str], source: Source | None
) -> None:
    name, annotation, target, rest = statement.groups()
    if tensor := _annotated(annotation or ""):
        graph.tensors[name] = tensor
    elif annotation:  # a size
        return
    if target in viewed:  # one of several results
        viewed[name] = viewed[target]
        if tensor and rest.strip("[]").isdecimal():
            graph.items[viewed[name], int(rest.strip("[]"))] = tensor
        return
    kind = kind_of(target)
    given = [each for each in _VARIABLE.findall(rest) if each in viewed]
    if given and names.ATEN_NAMESPACE + kind in names.VIEWS:
        viewed[name] = viewed[given[0]]
        return
    read = [graph.tensors[each].elements if each in graph.tensors else 0 for each in given]
    written = tensor.elements if tensor else 0
    if read and kind in names.GRAPH_LOOKUPS:
        read[0] = written
    inputs = tuple(viewed[each] for each in given)
    viewed[name] = name
    graph.operators[name] = added = Operator(name, kind, inputs, max([written, *read]), source)
    for each, elements in zip(inputs, read, strict=True):
        graph.users.setdefault(each, []).append(added)
        graph.elements_read[each] = graph.elements_read.get(each, 0) + elements


def kind_of(target: str) -> str:
    """Gives "mm" for torch.ops.aten.mm.default, aten.mm.out and extern_kernels.mm."""
    parts = target.removeprefix("torch.ops.").split(".")
    return names.EXTERN_ALIASES.get(kind := parts[min(1, len(parts) - 1)].rstrip("_"), kind)


def _annotated(annotation: str) -> Tensor | None:
    if not (found := _TENSOR.match(annotation)):
        return None
    try:
        sizes = ast.parse(found[2], mode="eval").body
    except SyntaxError:
        sizes = ast.Name("unknown")
    return tensor_of(names.SHORT_TYPE_NAMES.get(found[1], ""), sizes)
