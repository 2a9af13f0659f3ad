"""What a program can say about itself. Both do nothing when nothing records."""

import functools
import operator
import sys
from collections.abc import AsyncIterator, Callable, Generator
from types import CodeType
from typing import Any, ParamSpec, Protocol, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Flags of a code object, as in `inspect`, which is slow to import.
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200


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
    """Names a region of code, as a context manager or a decorator.

    It holds across `await` and `yield`: what runs meanwhile is not under it, but its total is the
    whole time from its start to its end.
    """

    def __init__(self, name: str) -> None:
        self._name = str(name)
        self._open: list[tuple[int, Listening, object]] = []

    def __enter__(self) -> None:
        if listener := _listener():
            self._open.append((id(sys._getframe(1)), listener, listener.open_label(self._name)))

    def __exit__(self, *error: object) -> None:
        if _is_being_compiled() or not self._open:
            return
        # Tasks and threads that share one label leave it in any order.
        frame, opened = id(sys._getframe(1)), self._open[-1]
        for each in self._open[:]:  # dynamo would try to compile a generator's frame
            if each[0] == frame:
                opened = each
        self._open.remove(opened)
        if opened[1] is listening:
            opened[1].close_label(opened[2])

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        if _is_being_compiled():
            return _labelled(self._name, function, 0)
        code = getattr(getattr(function, "func", function), "__code__", None)  # functools.partial
        wrapper = _labelled(self._name, function, getattr(code, "co_flags", 0))
        if isinstance(code, CodeType):
            wrapper.__code__ = _own_copy(wrapper.__code__, code)
        return functools.wraps(function)(wrapper)


def _labelled(name: str, function: Any, flags: int) -> Callable[..., Any]:
    """A wrapper of the same sort as the function."""

    def plain(*arguments: Any, **keywords: Any) -> Any:
        with label(name):
            return function(*arguments, **keywords)

    async def coroutine(*arguments: Any, **keywords: Any) -> Any:
        with label(name):
            return await function(*arguments, **keywords)

    def generator(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        with label(name):
            return (yield from function(*arguments, **keywords))

    async def async_generator(*arguments: Any, **keywords: Any) -> AsyncIterator[Any]:
        inner = function(*arguments, **keywords)
        resume, sent = inner.asend, None
        with label(name):
            while True:
                try:
                    item = await resume(sent)
                except StopAsyncIteration:
                    return
                try:
                    resume, sent = inner.asend, (yield item)
                except BaseException as error:  # GeneratorExit too, which the inner one then raises
                    resume, sent = inner.athrow, error

    if flags & _COROUTINE:
        return coroutine
    if flags & _GENERATOR:
        return generator
    return async_generator if flags & _ASYNC_GENERATOR else plain


@functools.lru_cache(maxsize=4096)
def _own_copy(wrapper: CodeType, wrapped: CodeType) -> CodeType:
    """torch.compile caches by code, so with one for all it would take each for a recompilation."""
    return wrapper.replace(co_name=wrapped.co_name)
