"""What is worked out once for a compiled graph, and kept from one snapshot to the next."""

import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from hotstep.model.frames import Frame, Kind
from hotstep.record.spool.records import CompiledGraph, Traced
from hotstep.record.writer.compiled.alignment import Alignment, Origins
from hotstep.record.writer.compiled.graph import Graph, Source, read_graph
from hotstep.record.writer.compiled.wrapper import Call, read_calls

_KEPT = 1024


@functools.lru_cache(_KEPT)
def read(source: str, text: str) -> tuple[Graph, list[Call]]:
    graph = read_graph(text)
    return graph, read_calls(source, graph)


@functools.lru_cache(_KEPT)
def mapped(compiled: CompiledGraph) -> "Region | None":
    """None if nothing tells where its operators came from."""
    graph = read(compiled.source, compiled.graph)[0]
    if not compiled.traced:  # inductor's own lines are better than none
        traced = tuple(_as_traced(one.kind, one.source) for one in graph.operators.values())
        compiled = compiled._replace(traced=traced)
    return Region(compiled, graph) if graph.operators else None


def _as_traced(kind: str, source: Source | None) -> Traced:
    return Traced(kind, (), 'File "{}", line {}, in {}\n{}'.format(*source) if source else "", ())


class Region:
    def __init__(self, compiled: CompiledGraph, graph: Graph) -> None:
        self.traced, self._alignment = compiled.traced, Alignment(compiled, graph)
        self.origins = self._alignment.forward
        self._backward: dict[str, Origins] = {}

    def backward(self, compiled: CompiledGraph) -> Origins:
        if compiled.graph not in self._backward:
            graph = read(compiled.source, compiled.graph)[0]
            self._backward[compiled.graph] = self._alignment.backward(graph)
        return self._backward[compiled.graph]

    def steps(
        self, index: int, modules: list[tuple[str, str]], texts: dict[str, bytes]
    ) -> Iterator[str | tuple[Frame, int]]:
        """The way down to a traced operator: calls of modules, and frames with their lines.

        `modules` has each call and its class. The stack lacks the frames of torch's own modules.
        """
        for source in self._alignment.stacks[index]:
            frame = _frame(source.file, source.line, source.function, texts.get(source.file))
            owner = frame.name.split(".")[-2:-1]
            count = next((i + 1 for i, (_, name) in enumerate(modules) if [name] == owner), 0)
            yield from (call for call, _ in modules[:count])
            modules = modules[count:]
            yield frame, source.line
        yield from (call for call, _ in modules)


@functools.lru_cache(1 << 16)
def _frame(file: str, line: int, function: str, text: bytes | None) -> Frame:
    """Named as it is when it runs eagerly. Dynamo renames the rest of a function after a break."""
    around = [code for code, last in _functions(file, text) if code.co_firstlineno <= line <= last]
    named = [code for code in around if code.co_name == function]
    found = named or [code for code in around if code.co_name in function]
    if not found:
        return Frame(Kind.SCRIPT, function, file)
    return Frame(Kind.SCRIPT, found[-1].co_qualname, file, found[-1].co_firstlineno)


@functools.lru_cache(_KEPT)
def _functions(file: str, text: bytes | None) -> list[tuple[CodeType, int]]:
    """Each with its last line, outer ones first."""
    try:
        source = Path(file).read_bytes() if text is None else text
        with warnings.catch_warnings(action="ignore"):
            found = [compile(source, file, "exec", dont_inherit=True)]
    except (OSError, SyntaxError, ValueError):
        return []
    for code in found:
        found += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [(code, max(line or 0 for *_, line in code.co_lines())) for code in found]
