"""Notes what a wrapper of inductor's was compiled from, when it first runs.

Its callers hold all of that, so nothing is patched and it may have been compiled at any time.
"""

import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from hotstep.model import torch_names as names
from hotstep.model.run import Location
from hotstep.record.classify.objects import attributes, is_subclass, items_in
from hotstep.record.spool.records import CompiledGraph, Inlined, Traced

# Dynamo spells a module as L['self'].blocks[0].attn or getattr(G['net'].blocks, '0').
_VARIABLE = re.compile(r"([LG])\['(\w+)'\]")
_STEP = re.compile(r"slice\(([^)]*)\)|\.(?!slice\()(\w+)|\[(-?\d+)\]|'([^']*)'")
_WRAPPER = re.compile(names.WRAPPER_FILE)


def is_wrapper(code: CodeType) -> bool:
    return code.co_name == names.WRAPPER_FUNCTION and bool(_WRAPPER.search(code.co_filename))


def describe(code: CodeType, number_of: Callable[[Any], int]) -> CompiledGraph | None:
    """`code` is just being called. `number_of` gives a module its number."""
    found = compiled = None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        running = frame.f_code
        if running.co_qualname == names.GRAPH_CALL:
            if found:  # this one is called by another graph
                break
            held = attributes(frame.f_locals["self"])
            source, graph = (held.get(name) or "" for name in names.GRAPH_TEXTS)
            found = CompiledGraph(code.co_filename, source, graph)
        elif running.co_name == names.RUN_BACKWARD_FUNCTION:
            break
        elif running.co_qualname == f"{names.DDP_PIECE}.forward":
            compiled = attributes(frame.f_locals["self"]).get(names.DDP_PIECE_FUNCTION)
        elif found and running.co_filename.startswith(names.FX_FILE):
            found = found._replace(piece=frame.f_lineno)
        elif called := [name for name in running.co_names if name.startswith(names.COMPILED_NAME)]:
            compiled = frame.f_globals.get(called[0]) if compiled is None else compiled
            return found and _with_trace(found, _dynamo_graph(compiled), frame, number_of)
        frame = frame.f_back
    return found


def _dynamo_graph(compiled: Any) -> Any:
    """AOT autograd leaves methods of the graph's module on the function that it returns."""
    while type(compiled) is FunctionType:
        held = attributes(compiled)
        if type(method := held.get(names.GRAPH_MODULE_METHOD)) is MethodType:
            return attributes(method.__self__).get("_graph")
        compiled = held.get("__wrapped__")
    return None


def _with_trace(
    found: CompiledGraph, graph: Any, frame: FrameType, number_of: Callable[[Any], int]
) -> CompiledGraph:
    code = frame.f_code
    found = found._replace(caller=Location(code.co_qualname, code.co_filename, code.co_firstlineno))
    if graph is None:
        return found
    traced = []
    classes: dict[str, type] = {}
    for node in _operations(graph):
        stack = node.meta.get(names.MODULE_STACK) or {}
        classes |= dict(stack.values())
        target = node.target if type(node.target) is str else _name_of(node.target)
        calls = tuple((str(key), path) for key, (path, _) in stack.items())
        inputs = tuple(one.name for one in node.all_input_nodes)
        traced.append(Traced(target, inputs, node.meta.get("stack_trace") or "", calls))
    modules = (_find(path, kind, frame, number_of) for path, kind in classes.items())
    meta = attributes(graph.owning_module).get("meta", {})
    return found._replace(
        compile_id=str(meta.get(names.COMPILE_ID, "")),
        inputs=tuple(node.name for node in graph.nodes if node.op == "placeholder"),
        outputs=sum(len(node.all_input_nodes) for node in graph.nodes if node.op == "output"),
        traced=tuple(traced),
        modules=tuple(filter(None, modules)),
    )


def _name_of(target: Any) -> str:
    try:
        return str(object.__getattribute__(target, "__name__"))
    except AttributeError:
        return ""


def _operations(graph: Any) -> Iterator[Any]:
    """With the body of a checkpoint or a custom function in place of its call."""
    for node in graph.nodes:
        if node.op.startswith("call_"):
            owned = attributes(graph.owning_module).get("_modules", {})
            given = (owned.get(one.target) for one in node.all_input_nodes if one.op == "get_attr")
            bodies = [attributes(one).get("_graph") for one in given if one is not None]
            yield from _operations(bodies[0]) if bodies and bodies[0] is not None else [node]


def _find(
    path: str, kind: type, frame: FrameType, number_of: Callable[[Any], int]
) -> Inlined | None:
    if not (variable := _VARIABLE.search(path)):
        return None
    is_local, name = variable[1] == "L", variable[2]
    met = [(frame.f_locals if is_local else frame.f_globals).get(name)]
    for bounds, *keys in _STEP.findall(path, variable.end()):
        met.append(_slice(met[-1], bounds) if bounds else _member(met[-1], "".join(keys)))
    if type(met[-1]) is not kind:
        return None
    base = next(one for one in met if is_subclass(sys.modules["torch"].nn.Module, type(one)))
    is_argument = is_local and name not in frame.f_code.co_freevars
    return Inlined(path, number_of(met[-1]), number_of(base), is_argument)


def _members(value: Any) -> dict[Any, Any]:
    if is_subclass(dict, type(value)):
        return dict(dict.items(value))
    if is_subclass(list, type(value)) or is_subclass(tuple, type(value)):
        return {str(index): item for index, item in enumerate(items_in(value))}
    if type(value) is MethodType:
        return {"__self__": value.__self__}
    try:
        held = attributes(value)
    except AttributeError:
        return {}
    return {**held, **held.get("_modules", {})}


def _member(value: Any, key: str) -> Any:
    if key == "_modules" and type(value) is list:  # of a slice
        return value
    if key.startswith("-") and key[1:].isdecimal():
        return next(iter(_slice(value, f"{key}, None")), None)
    return _members(value).get(key)


def _slice(value: Any, bounds: str) -> list[Any]:
    members = _members(value)
    limits = (int(n) if n.strip(" -").isdecimal() else None for n in bounds.split(","))
    return list(members.get("_modules", members).values())[slice(*limits)]
