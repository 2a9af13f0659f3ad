"""Reads the program's objects by their base classes' own methods, so that none of its code runs."""

import sys
import weakref
from collections import UserDict
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

_DEEPEST_SEARCH, _WIDEST_SEARCH = 4, 64

is_subclass: Callable[[type, type], bool] = type.__subclasscheck__  # of the base, and a class


def attributes(value: object) -> dict[str, Any]:
    found: dict[str, Any] = object.__getattribute__(value, "__dict__")
    return found


def items_in(value: Any) -> Iterable[Any]:
    """Of a tuple, a list or a dict. Anything else has none, an iterator least of all."""
    kind = type(value)
    if issubclass(kind, tuple):
        return tuple.__iter__(value)
    if issubclass(kind, list):
        return list.__iter__(value)
    if issubclass(kind, dict):
        return list(dict.values(value))
    return items_in(attributes(value).get("data")) if is_subclass(UserDict, kind) else ()


def first_tensor_shape(value: Any, depth: int = _DEEPEST_SEARCH) -> tuple[int, ...]:
    """Looking inside containers, and past scalars. It is empty if there is none."""
    if issubclass(type(value), sys.modules["torch"].Tensor):
        return shape_of(value) or ()
    for item in islice(items_in(value), _WIDEST_SEARCH) if depth >= 0 else ():
        if shape := first_tensor_shape(item, depth - 1):
            return shape
    return ()


def shape_of(tensor: Any) -> tuple[int, ...] | None:
    """None where asking would be traced, or has no plain answer."""
    native = sys.modules["torch"]._C
    if native._get_tracing_state():
        return None
    with native.DisableTorchFunction():
        if native.TensorBase.is_nested.__get__(tensor):
            return None
        shape = tuple(native.TensorBase.size(tensor))
    return shape if set(map(type, shape)) <= {int} else None


class LiveObjects:
    """The program's modules and optimizers, held weakly.

    A module that owns others and never runs can be found no other way. They come from one search
    of the heap before recording begins, and after that from their constructors.
    """

    def __init__(self) -> None:
        self.has_optimizer = self.is_complete = False
        self._references: dict[int, weakref.ref[Any]] = {}
        self._size_after_purge = 0

    def add(self, value: object) -> None:
        self._references[id(value)] = weakref.ref(value)
        if len(self._references) > 2 * self._size_after_purge + 1024:
            self._references = {k: r for k, r in list(self._references.items()) if r() is not None}
            self._size_after_purge = len(self._references)

    def instances(self, base: type) -> list[Any]:
        alive = (reference() for reference in list(self._references.values()))
        return [value for value in alive if is_subclass(base, type(value))]


class Numbering:
    """Gives each object a number. Unlike its id, that never passes to another when it dies."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._count = 0

    def number_of(self, value: object) -> int:
        if not type(value).__weakrefoffset__:
            return -id(value)
        known = self._known.get(id(value))
        if known is None or known[0]() is not value:
            self._known = {key: pair for key, pair in self._known.items() if pair[0]() is not None}
            self._count += 1
            known = self._known[id(value)] = weakref.ref(value), self._count
        return known[1]
