"""The model's dataclasses as JSON and back, led by their annotations.

A field that is added to the model is carried with no edit here. An array is set aside as a column,
and its place in the JSON holds the column's name.
"""

import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import IntEnum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from hotstep.formats.limits import MAX_NUMBER

Columns = dict[str, NDArray[Any]]
_Decoder = Callable[[Any, Columns], Any]


def encode(value: Any, columns: Columns, name: str = "") -> Any:
    """The value as JSON. Its arrays are added to `columns`."""
    if isinstance(value, np.ndarray):
        column = f"{name.lstrip('/')}.npy"
        columns[column] = value
        return column
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list):
        return [encode(item, columns, f"{name}/{i}") for i, item in enumerate(value)]
    if isinstance(value, dict):
        return {str(key): encode(item, columns, f"{name}/{key}") for key, item in value.items()}
    if is_dataclass(value):
        return encode({f.name: getattr(value, f.name) for f in fields(value)}, columns, name)
    return value


@cache
def decoder(hint: Any) -> _Decoder:
    """A function from JSON to a value of this type. It raises ValueError for any other."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        (inner,) = (decoder(argument) for argument in arguments if argument is not NoneType)
        return lambda value, columns: None if value is None else inner(value, columns)
    if origin is list:
        item = decoder(arguments[0])
        return lambda value, columns: [item(each, columns) for each in _expect(value, list)]
    if origin is dict:
        key, item = (_integer_key if arguments[0] is int else str), decoder(arguments[1])
        return lambda value, columns: {
            key(name): item(each, columns) for name, each in _expect(value, dict).items()
        }
    if origin is tuple:
        return _row_decoder(arguments, lambda *items: items)
    if origin is not None:
        return _column_decoder(_scalar_type(hint))
    if is_dataclass(hint):
        return _dataclass_decoder(hint)
    if issubclass(hint, tuple):
        return _row_decoder(tuple(get_type_hints(hint).values()), hint)
    if issubclass(hint, IntEnum):
        return lambda value, _: hint(_expect(value, int))
    if hint in (int, float):
        return lambda value, _: hint(_number(value))
    return lambda value, _: _expect(value, hint)


def _dataclass_decoder(kind: Any) -> _Decoder:
    hints = get_type_hints(kind)
    parts = {field.name: decoder(hints[field.name]) for field in fields(kind)}

    def decode(value: Any, columns: Columns) -> Any:
        known = _expect(value, dict).keys() & parts.keys()
        try:
            return kind(**{name: parts[name](value[name], columns) for name in known})
        except TypeError:
            raise ValueError(f"its {kind.__name__.lower()} lacks a field") from None

    return decode


def _row_decoder(hints: tuple[Any, ...], make: Callable[..., Any]) -> _Decoder:
    parts = [decoder(hint) for hint in hints]

    def decode(value: Any, columns: Columns) -> Any:
        if len(_expect(value, list)) != len(parts):
            raise ValueError("a row has the wrong length")
        return make(*[part(item, columns) for part, item in zip(parts, value, strict=True)])

    return decode


def _column_decoder(scalar: Any) -> _Decoder:
    def decode(value: Any, columns: Columns) -> Any:
        column = columns.get(_expect(value, str))
        if column is None:
            raise ValueError(f"the column {value[:80]} is missing")
        if not column.ndim or not np.can_cast(column.dtype, scalar, "same_kind"):
            raise ValueError(f"the column {value[:80]} has the wrong type")
        if column.dtype.kind == "f" and (np.abs(column) > MAX_NUMBER).any():
            raise ValueError(f"the column {value[:80]} holds an impossible number")
        return column.astype(scalar, copy=False)

    return decode


def _scalar_type(hint: Any) -> Any:
    """np.int32 from NDArray[np.int32], however deep this release of numpy keeps it."""
    if isinstance(hint, type) and issubclass(hint, np.generic):
        return hint
    return next(filter(None, map(_scalar_type, get_args(hint))), None)


def _integer_key(text: str) -> int:
    return int(_number(float(text)))


def _number(value: Any) -> Any:
    if type(value) not in (int, float) or abs(value) > MAX_NUMBER or math.isnan(value):
        raise ValueError(f"{value!r:.40} stands where a number belongs")
    return value


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{value!r:.40} stands where a {kind.__name__} belongs")
    return value
