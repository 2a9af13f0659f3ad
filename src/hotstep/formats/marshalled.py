"""Reads the part of Python's marshal format that a cProfile dump uses.

The marshal module builds code objects, and hostile bytes can crash it, so it never sees a file.
The type codes are those of CPython's Python/marshal.c.
"""

import struct
from typing import Any

from hotstep.formats import limits

_REMEMBERED = 0x80  # a flag on a type code: later values may refer to this one
_END = object()
_MAX_NESTING = 4  # the statistics, a function's tuple, its callers, a caller's tuple
_MAX_TUPLE = 5
_MAX_VALUES = 2 * limits.MAX_TEXT_NODES
_INT32, _UINT32, _INT64, _DOUBLE = map(struct.Struct, ("<i", "<I", "<q", "<d"))


class Unmarshaller:
    """Raises ValueError, with `position` left at the fault."""

    def __init__(self, data: bytes) -> None:
        self.position = 0
        self._data = data
        self._values = 0
        self._remembered: list[Any] = []
        self._interned: list[str] = []  # Python 2 refers to these instead

    def load(self, depth: int = 0) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES:
            limits.require_at_most(self._values, _MAX_VALUES, "values")
        (byte,) = self._take(1)
        code, slot = chr(byte & ~_REMEMBERED), len(self._remembered)
        if code in "rR":
            known: list[Any] = self._remembered if code == "r" else self._interned
            index = self._unpack(_UINT32)
            if index >= len(known) or known[index] is _END:
                raise ValueError("a value refers to nothing")
            return known[index]
        if byte & _REMEMBERED:
            self._remembered.append(_END)
        value = self._container(code, depth) if code in "{()" else self._scalar(code)
        if byte & _REMEMBERED:
            self._remembered[slot] = value
        return value

    def _container(self, code: str, depth: int) -> Any:
        if depth > _MAX_NESTING:
            raise ValueError("it is nested more deeply than statistics are")
        if code == "{":
            table = {}
            while (key := self.load(depth + 1)) is not _END:
                # Checked before it is hashed: references could make a key of any size.
                if type(key) is not tuple or tuple(map(type, key)) != (str, int, str):
                    raise ValueError("a key is not a file, a line and a function")
                table[key] = self.load(depth + 1)
            return table
        size = self._take(1)[0] if code == ")" else self._unpack(_UINT32)
        if size > _MAX_TUPLE:
            raise ValueError("a tuple is longer than statistics are")
        return tuple([self.load(depth + 1) for _ in range(size)])

    def _scalar(self, code: str) -> Any:
        if code in "gi":
            return self._unpack(_DOUBLE if code == "g" else _INT32)
        if code in "zZaAust":
            size = self._take(1)[0] if code in "zZ" else self._unpack(_UINT32)
            text = self._take(size).decode("utf-8", "surrogatepass" if code == "u" else "replace")
            if code == "t":
                self._interned.append(text)
            return text
        if code == "0":
            return _END
        if code == "I":
            return self._unpack(_INT64)
        if code == "l" and 0 <= (size := self._unpack(_INT32)) <= 5:
            digits = struct.unpack(f"<{size}H", self._take(2 * size))
            return sum(digit << 15 * place for place, digit in enumerate(digits))
        raise ValueError(f"a value of type {code!r} has no place in statistics")

    def _unpack(self, layout: struct.Struct) -> Any:
        return layout.unpack(self._take(layout.size))[0]

    def _take(self, size: int) -> bytes:
        start, end = self.position, self.position + size
        if end > len(self._data):
            raise ValueError("it is cut short")
        self.position = end
        return self._data[start:end]
