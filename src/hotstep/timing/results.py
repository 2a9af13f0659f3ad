"""Whether two variants computed the same thing."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotstep.timing.values import is_tensor, parts

# Of an element's size plus the typical element's, so that sums taken in another order agree and
# results that are all tiny are still told apart. Other types must be equal.
TOLERANCES = {
    "float64": 1e-8,
    "complex128": 1e-8,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float16": 4e-3,
    "complex32": 4e-3,
    "bfloat16": 3e-2,
}
_EIGHT_BIT_TOLERANCE = 0.25
_LONG = 100


class Incomparable(Exception):
    """Nothing can be said of these results."""


@dataclass(frozen=True)
class _Numbers:
    values: Any
    dtype: str

    @property
    def tolerance(self) -> float:
        eight_bit = self.dtype.startswith("float8")
        return _EIGHT_BIT_TOLERANCE if eight_bit else TOLERANCES.get(self.dtype, 0)


@dataclass(frozen=True)
class _Opaque:
    type_name: str


def keep(result: Any) -> Any:
    """A copy on the host, which nothing that runs later can change."""
    try:
        if is_tensor(result):
            return _keep_tensor(result.detach())
        if isinstance(result, np.ndarray | np.number | int | float | complex) or _is_long(result):
            array = np.array(result)
            return _Numbers(array, array.dtype.name)
        if (held := parts(result)) is not None:
            return {key: keep(part) for key, part in held.items()}
        if result is None or any("__eq__" in vars(kind) for kind in type(result).__mro__[:-1]):
            return copy.copy(result)
    except Exception:  # such as a meta tensor, which has no values
        pass
    return _Opaque(type(result).__name__)


def _is_long(result: Any) -> bool:
    """Whether it is a list of numbers that would be slow to compare one by one."""
    is_long = isinstance(result, list | tuple) and len(result) > _LONG
    return is_long and set(map(type, result)) <= {int, float, bool}


def _keep_tensor(tensor: Any) -> Any:
    if tensor.is_nested:
        return keep(tensor.unbind())
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    dtype = str(tensor.dtype).removeprefix("torch.")
    if tensor.is_floating_point() and tensor.element_size() < 4:  # numpy lacks most of these
        tensor = tensor.float()
    # Cloned first, because a tensor that numpy has seen can no longer be resized.
    return _Numbers(tensor.clone().numpy(force=True), dtype)


def difference(first: Any, other: Any) -> str | None:
    """How `other` differs from `first`, both from `keep`; None if it does not."""
    for value in (first, other):
        if isinstance(value, _Opaque):
            raise Incomparable(f"a {value.type_name} cannot be compared")
    if isinstance(first, _Numbers) and isinstance(other, _Numbers):
        return _numeric_difference(first, other)
    if isinstance(first, dict) and isinstance(other, dict):
        if first.keys() != other.keys():
            same_size = len(first) == len(other)
            return "other keys" if same_size else f"{len(other)} parts against {len(first)}"
        for key in first:
            if found := difference(first[key], other[key]):
                return f"{found}, in part {key!r}"
        return None
    try:
        return None if first == other else "another value"
    except Exception as error:
        raise Incomparable(f"a {type(other).__name__} cannot be compared") from error


def _numeric_difference(first: _Numbers, other: _Numbers) -> str | None:
    expected, actual = first.values, other.values
    if expected.shape != actual.shape:
        return f"shape {list(actual.shape)} against {list(expected.shape)}"
    if expected.dtype.kind not in "biufc" or actual.dtype.kind not in "biufc":
        return None if np.array_equal(expected, actual) else "other values"
    tolerance = max(first.tolerance, other.tolerance)
    if not tolerance:
        wrong = np.count_nonzero(expected != actual)
        return f"{wrong:,} of {expected.size:,} values" if wrong else None
    sizes = np.abs(expected[np.isfinite(expected)])
    typical = float(sizes.mean(dtype=np.float64)) if sizes.size else 0.0
    with np.errstate(all="ignore"):
        close = np.isclose(actual, expected, tolerance, tolerance * typical, equal_nan=True)
        if close.all():
            return None
        largest = np.abs(actual[~close] - expected[~close]).max()
    return f"{np.count_nonzero(~close):,} of {expected.size:,} values, by up to {largest:.3g}"
