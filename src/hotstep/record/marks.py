"""What a program can say about itself. Both do nothing when nothing records."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar

from hotstep.record.roles import Role, mark

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Listening(Protocol):
    def step(self, samples: int | None, /) -> None: ...
    def open_label(self, name: str, /) -> object: ...
    def close_label(self, token: object, /) -> None: ...


listening: Listening | None = None


def _listener() -> Listening | None:
    # Asked first, so that torch.compile neither breaks its graph here nor guards on `listening`.
    compiler = sys.modules.get("torch.compiler")
    if compiler is not None and hasattr(compiler, "is_compiling") and compiler.is_compiling():
        return None
    return listening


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

        mark(labelled, Role.GATEWAY)
        return functools.wraps(function)(labelled)
