"""What a trace's categories and names stand for."""

import builtins
import re
from functools import lru_cache

from hotstep.model.frames import Frame, Kind
from hotstep.model.torch_names import (
    BACKWARD_PREFIX,
    LOADER_NEXT,
    OPTIMIZER_STEP,
    OPTIMIZER_ZERO_GRAD,
    PROFILER_STEP,
    STACK_MODULE_PREFIX,
    TENSOR_BASE,
    TRACED_GC,
)

_KINDS = {
    "": Kind.OPERATOR,  # the older profiler has no categories
    "cpu_op": Kind.OPERATOR,
    "operator": Kind.OPERATOR,
    "user_annotation": Kind.LABEL,
    "python_function": Kind.PYTHON,
    "runtime": Kind.RUNTIME,
    "kernel": Kind.KERNEL,
    "memcpy": Kind.MEMCPY,
    "gpu_memcpy": Kind.MEMCPY,
    "memset": Kind.MEMSET,
    "gpu_memset": Kind.MEMSET,
}
NOT_WORK = ("trace", "cuda_sync", "gpu_user_annotation", "overhead", "cuda_event")

# Older versions file labels under operators.
_TORCH_LABELS = (PROFILER_STEP, OPTIMIZER_STEP, OPTIMIZER_ZERO_GRAD, LOADER_NEXT)
_PLACE = re.compile(r"(.*)\((-?\d{1,9})\): (.*)", re.DOTALL)
_BUILTIN = re.compile(r"<built-in (?:function|method) (\S*)(?: of (\S+) object at \w+)?>")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_FUNCTION_OWNERS = re.compile(r"type|PyCapsule|pybind11_builtins\..*|.*Meta")
_DEFINED_IN = {"Tensor": TENSOR_BASE, "Parameter": TENSOR_BASE}
# torch\nn\functional.py is valid JSON by chance.
_MEANT_AS_BACKSLASH = str.maketrans(
    {"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"}
)


@lru_cache(maxsize=8192)  # the ranks of a job share their names
def frame_of(category: str, name: str) -> Frame | None:
    """None for a category that is not work, or not known."""
    category = category.lower()
    kind = Kind.RUNTIME if category.endswith(("_runtime", "_driver")) else _KINDS.get(category)
    if kind == Kind.PYTHON:
        return _python_frame(name)
    if kind == Kind.OPERATOR and name.startswith(BACKWARD_PREFIX):
        kind = Kind.BACKWARD
    if kind == Kind.OPERATOR and name.startswith(_TORCH_LABELS):
        kind = Kind.LABEL
    return None if kind is None else Frame(kind, name)


def parse_place(text: str) -> Frame | None:
    """The frame for `train.py(12): step`."""
    place = _PLACE.fullmatch(text)
    if not place:
        return None
    file = place[1].translate(_MEANT_AS_BACKSLASH)
    return Frame(Kind.PYTHON, place[3], file, max(int(place[2]), 0))


def _python_frame(name: str) -> Frame:
    if name.startswith(STACK_MODULE_PREFIX):
        return Frame(Kind.MODULE, name.removeprefix(STACK_MODULE_PREFIX))
    if name == TRACED_GC:
        return Frame(Kind.GC, "garbage collection")
    return parse_place(name) or Frame(Kind.BUILTIN, _as_cprofile_names(name))


def _as_cprofile_names(name: str) -> str:
    """A trace does not say which module a function is from, so most lack that prefix."""
    builtin = _BUILTIN.fullmatch(name)
    if not builtin:
        return _ADDRESS.sub("", name)
    function, owner = builtin[1] or "(unnamed)", builtin[2]
    if owner is None and hasattr(builtins, function):
        return f"<built-in method builtins.{function}>"
    if owner is None or _FUNCTION_OWNERS.fullmatch(owner):
        return f"<built-in method {function}>"
    return f"<method '{function}' of '{_DEFINED_IN.get(owner, owner)}' objects>"
