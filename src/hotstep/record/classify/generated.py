"""Tells what torch.compile has made, such as the modules of its graphs, from the program's own."""

import sys
from types import CodeType, FrameType
from typing import Any

from hotstep.model import torch_names
from hotstep.record.classify.objects import attributes
from hotstep.record.classify.roles import Author, author_of


def is_generated(module: Any) -> bool:
    """Of a module that is just being called."""
    kind = type(module)
    if kind.__module__.startswith(torch_names.COMPILER_PACKAGES):
        # Dynamo wraps a graph's module as it does the program's.
        wrapped = attributes(module).get("_modules", {}).values()
        return kind.__name__ not in torch_names.MODULE_WRAPPERS or any(map(_is_dynamos, wrapped))
    graph_module = getattr(sys.modules.get("torch.fx"), "GraphModule", None)
    if graph_module is None or not issubclass(kind, graph_module):
        return False
    if _is_dynamos(module):
        return True
    # Dynamo runs its graphs with itself disabled, but so can the program run its own code.
    only_torch = True
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        only_torch &= author_of(code.co_filename) == Author.LIBRARY
        if only_torch and code.co_qualname.startswith(torch_names.RUNS_WITHOUT_DYNAMO):
            return True
        if torch_names.AOT_AUTOGRAD_FOLDER in code.co_filename:
            return True
        frame = frame.f_back
    return False


def _is_dynamos(module: Any) -> bool:
    """A graph, or under DDP the pieces that one was split into."""
    held = attributes(module)
    pieces = (type(one).__qualname__ for one in list(held.get("_modules", {}).values()))
    return "compile_subgraph_reason" in held or torch_names.DDP_PIECE in pieces


def is_compiled_step(wrapper: CodeType) -> bool:
    """Whether dynamo has rewritten, or at least met, this wrapper of an optimizer's `step`."""
    wrap = sys.modules["torch"].optim.Optimizer.profile_hook_step
    if not any(wrapper is constant for constant in wrap.__code__.co_consts):
        return True
    return wrapper in getattr(sys.modules.get("torch._dynamo.convert_frame"), "input_codes", ())
