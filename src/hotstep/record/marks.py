"""What a program can say about itself. Both do nothing when nothing records."""

import functools
import operator
import sys
from collections.abc import Callable
from types import CodeType
from typing import ParamSpec, Protocol, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Listening(Protocol):
    def step(self, samples: int | None, /) -> None: ...
    def open_label(self, name: str, /) -> object: ...
    def close_label(self, token: object, /) -> None: ...


listening: Listening | None = None


def _is_being_compiled() -> bool:
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and hasattr(compiler, "is_compiling") and compiler.is_compiling()


def _listener() -> Listening | None:
    # Asked first, so that torch.compile neither breaks its graph here nor guards on `listening`.
    return None if _is_being_compiled() else listening


def step(samples: int | None = None) -> None:
    """Ends a step, which worked on `samples` samples."""
    if samples is not None and (samples := operator.index(samples)) < 0:
        raise ValueError(f"hotstep.step() got {samples} samples")
    if listener := _listener():
        listener.step(samples)


class label:
    """Names a region of code, as a context manager or a decorator."""

    def __init__(self, name: str) -> None:
        self._name = str(name)
        self._open: list[tuple[Listening, object] | None] = []

    def __enter__(self) -> None:
        listener = _listener()
        self._open.append((listener, listener.open_label(self._name)) if listener else None)

    def __exit__(self, *error: object) -> None:
        opened = self._open.pop()
        if opened is not None and opened[0] is listening:
            opened[0].close_label(opened[1])

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        def labelled(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
            with label(self._name):
                return function(*arguments, **keywords)

        if _is_being_compiled():
            return labelled
        if isinstance(code := getattr(function, "__code__", None), CodeType):
            labelled.__code__ = _own_copy(labelled.__code__, code)
        return functools.wraps(function)(labelled)


@functools.lru_cache(maxsize=4096)
def _own_copy(wrapper: CodeType, wrapped: CodeType) -> CodeType:
    """torch.compile caches by code, so with one for all it would take each for a recompilation."""
    return wrapper.replace(co_name=wrapped.co_name)
