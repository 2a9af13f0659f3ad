"""Reads the calls of inductor's wrapper, and finds the graph's operators that each computes.

torch keeps no such list. It follows from the buffers: a kernel computes what can be made of the
values that its inputs hold, up to the next operator that has a call of its own.
"""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hotstep.model import torch_names as names
from hotstep.model.inputs import ITEM_BYTES
from hotstep.record.writer.compiled.graph import Graph, Operator, Tensor, kind_of, tensor_of


class Call(NamedTuple):
    line: int
    kernel: str  # a generated one's name; empty for an operator of torch's, which names itself
    operators: list[Operator]
    tensors: list[Tensor]  # that a kernel is given
    bytes: float  # that it must move; NaN if unknown


@dataclass
class _Storage:
    elements: int
    holds: set[str] = field(default_factory=set)  # values of the graph, as far as can be told


class _Buffer(NamedTuple):
    storage: _Storage
    tensor: Tensor | None


def read_calls(source: str, graph: Graph) -> list[Call]:
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    kernels = dict(_kernels(module))
    methods = [one for node in module.body if isinstance(node, ast.ClassDef) for one in node.body]
    for node in (*module.body, *methods):
        if isinstance(node, ast.FunctionDef) and node.name == names.WRAPPER_FUNCTION:
            return _Reader(graph, kernels, list(_statements(node.body))).calls
    return []


def _kernels(module: ast.Module) -> Iterator[tuple[str, list[str]]]:
    """Each one's name, and those of its parameters."""
    for node in module.body:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(ast.Name(maker)), given)) if (
                maker == names.KERNEL_MAKER
            ):
                code = "".join(str(one.value) for one in given if isinstance(one, ast.Constant))
                found = re.search(rf"(?:void\s+kernel|(?:def|void)\s+{name})\(([^)]*)\)", code)
                parameters = found[1].split(",") if found else []
                if parameters or "_fused" in name:
                    yield name, parameters


def _statements(body: list[ast.stmt]) -> Iterator[ast.Assign | ast.Expr]:
    for node in body:
        if isinstance(node, ast.With):
            yield from _statements(node.body)
        elif isinstance(node, ast.Assign | ast.Expr):
            yield node


def _callee(node: ast.Assign | ast.Expr) -> str:
    return ast.unparse(node.value.func) if isinstance(node.value, ast.Call) else ""


class _Reader:
    def __init__(
        self, graph: Graph, kernels: dict[str, list[str]], statements: list[ast.Assign | ast.Expr]
    ) -> None:
        self._graph = graph
        self._order = {name: index for index, name in enumerate(graph.operators)}
        self._done: set[str] = set()
        self._buffers = {
            name: _Buffer(_Storage(tensor.elements, {name}), tensor)
            for name in graph.arguments
            if (tensor := graph.tensors.get(name))
        }
        callees = [_callee(statement) for statement in statements]
        self._extern = Counter(kind_of(c) for c in callees if c.startswith(names.EXTERN_CALLS))
        self._waiting: dict[str, list[Operator]] = {kind: [] for kind in self._extern}
        self._constants: dict[str, Operator] = {}  # made of no input, as masks and noise are
        for one in graph.operators.values():
            if one.kind in self._extern:
                self._waiting[one.kind].append(one)
            elif all(name in self._constants for name in one.inputs):
                self._constants[one.name] = one
        self.calls: list[Call] = []
        for statement, callee in zip(statements, callees, strict=True):
            value, kernel = statement.value, callee.removesuffix(".run")
            result = None
            if isinstance(value, ast.Call) and kernel in kernels:
                self._call_kernel(value, kernel, kernels[kernel])
            elif isinstance(value, ast.Call) and callee.startswith(names.EXTERN_CALLS):
                result = self._call_extern(value, kind_of(callee))
            else:
                result = self._buffer(value)
            match statement:
                case ast.Assign([ast.Name(name)]) if result:
                    self._buffers[name] = result

    def _buffer(self, node: ast.expr) -> _Buffer | None:
        match node:
            case ast.Name(name):
                return self._buffers.get(name)
            case ast.Subscript(whole, ast.Constant(int(index))) if found := self._buffer(whole):
                holds = found.storage.holds
                item = self._graph.items.get((min(holds, default=""), index))
                return _Buffer(_Storage(item.elements if item else 0, set(holds)), item)
            case ast.Call(ast.Name(name), [sizes, *_, ast.Attribute(_, dtype)]) if name.startswith(
                names.WRAPPER_ALLOCATION
            ):
                tensor = tensor_of(dtype if dtype in ITEM_BYTES else "", sizes)
                return _Buffer(_Storage(tensor.elements), tensor)
            case ast.Call(ast.Name(name), [whole, *rest]) if found := self._buffer(whole):
                if name == names.WRAPPER_VIEW and found.tensor:
                    return found._replace(tensor=tensor_of(found.tensor.dtype, rest[0]))
                return found  # such as an aligned copy
        return None

    def _call_extern(self, call: ast.Call, kind: str) -> _Buffer:
        out = next((self._buffer(k.value) for k in call.keywords if k.arg == "out"), None)
        given = [*call.args, *(k.value for k in call.keywords if k.arg != "out")]
        variables = (node for one in given for node in ast.walk(one) if isinstance(node, ast.Name))
        held = _held_by([self._buffer(node) for node in variables])
        elements = out.tensor.elements if out and out.tensor else None

        def fit(one: Operator) -> tuple[int, int, bool]:
            found = [name in held for name in one.inputs if name not in self._constants]
            result = self._graph.tensors.get(one.name)
            return -found.count(False), sum(found), bool(result and result.elements == elements)

        self._extern[kind] -= 1
        chosen = max(self._waiting[kind], key=fit, default=None)
        self.calls.append(Call(call.lineno, "", [chosen] if chosen else [], [], math.nan))
        if chosen is None:
            return out or _Buffer(_Storage(0, held), None)
        self._waiting[kind].remove(chosen)
        self._done.add(chosen.name)
        tensor = self._graph.tensors.get(chosen.name)
        if out is None and isinstance(call.func, ast.Attribute) and call.args:
            is_in_place = re.search(r"_(\.\w+)?$", ast.unparse(call.func))
            out = self._buffer(call.args[0]) if is_in_place else None
        out = out or _Buffer(_Storage(tensor.elements if tensor else 0), tensor)
        _write(out, {chosen.name})
        return out

    def _call_kernel(self, call: ast.Call, kernel: str, parameters: list[str]) -> None:
        reads: list[_Buffer | None] = []
        writes: list[_Buffer | None] = []
        for parameter, given in zip(parameters, call.args, strict=False):
            if "*" in parameter or "_ptr" in parameter or self._buffer(given):
                writes += [self._buffer(given)] if re.search(names.WRITTEN, parameter) else []
                reads += [] if re.search(names.ONLY_WRITTEN, parameter) else [self._buffer(given)]
        held = _held_by(reads)
        made = self._computable(held)
        moved = sum(self._bytes_read(one) for one in reads)
        moved += sum(one.tensor.bytes if one and one.tensor else math.nan for one in writes)
        for buffer in filter(None, writes):
            fitting = self._fitting(buffer, made) or self._new_constant(buffer, made)
            _write(buffer, fitting or self._fitting(buffer, held) or made | held)
        operators = self._operators(made - self._done) or self._operators(made)
        self._done |= made
        # A copy into another layout is no operator of the graph, and is for what will read it.
        users = (user for name in sorted(held) for user in self._graph.users.get(name, ()))
        operators = operators or [user for user in users if user.name not in self._done][:1]
        if not writes or any(one.is_product for one in operators if one.name in made):
            moved = math.nan  # bytes without FLOPs would put it in the wrong place on the roofline
        tensors = [one.tensor for one in (*reads, *writes) if one and one.tensor]
        self.calls.append(
            Call(call.lineno, kernel, operators or self._operators(held), tensors, moved)
        )

    def _operators(self, values: set[str]) -> list[Operator]:
        ordered = sorted(values & self._order.keys(), key=self._order.__getitem__)
        return [self._graph.operators[name] for name in ordered]

    def _computable(self, held: set[str]) -> set[str]:
        made: set[str] = set()
        reached = list(held)
        for value in reached:
            for user in self._graph.users.get(value, ()):
                missing = [name for name in user.inputs if name not in held and name not in made]
                if user.name in made or user.name in held or not self._may_be_fused(user):
                    continue
                if all(name in self._constants for name in missing):
                    made |= {user.name} | self._with_inputs(missing)
                    reached.append(user.name)
                    if user in self._waiting.get(user.kind, ()):
                        self._waiting[user.kind].remove(user)
        return made

    def _may_be_fused(self, one: Operator) -> bool:
        """Of a kind that has calls of its own, only as many as lack one."""
        waiting = self._waiting.get(one.kind)
        return waiting is None or (len(waiting) > self._extern[one.kind] and one in waiting)

    def _with_inputs(self, constants: list[str]) -> set[str]:
        found = list(constants)
        for name in found:
            found += [each for each in self._constants[name].inputs if each not in found]
        return set(found)

    def _fitting(self, buffer: _Buffer, values: set[str]) -> set[str]:
        """Those that may be what is written to the buffer."""
        if buffer.tensor is None:
            return values
        wanted, tensors = (buffer.tensor.dtype, buffer.tensor.elements), self._graph.tensors
        return {
            v
            for v in values
            if v not in tensors or (tensors[v].dtype, tensors[v].elements) == wanted
        }

    def _new_constant(self, buffer: _Buffer, made: set[str]) -> set[str]:
        """Adds to `made` the next that fits, with what it is made of."""
        unused = (self._constants.keys() & self._graph.tensors.keys()) - self._done - made
        first = [one.name for one in self._operators(self._fitting(buffer, unused))[:1]]
        made |= self._with_inputs(first)
        return set(first)

    def _bytes_read(self, buffer: _Buffer | None) -> float:
        """Of a table or a cache that is the graph's argument, only a part may be read."""
        if not (buffer and buffer.tensor):
            return math.nan
        elements, holds = max(buffer.tensor.elements, 1), buffer.storage.holds
        is_argument = len(holds) == 1 and not holds & self._order.keys()
        read = self._graph.elements_read.get(min(holds), elements) if is_argument else elements
        return buffer.tensor.bytes * min(read / elements, 1)


def _held_by(buffers: list[_Buffer | None]) -> set[str]:
    return {value for buffer in buffers if buffer for value in buffer.storage.holds}


def _write(buffer: _Buffer, values: set[str]) -> None:
    is_part = buffer.tensor and buffer.tensor.elements < buffer.storage.elements
    buffer.storage.holds = buffer.storage.holds | values if is_part else values
