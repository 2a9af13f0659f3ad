"""Microseconds, as written, into exact integer nanoseconds."""

from decimal import Decimal

import msgspec
import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.int64]

_EXACT_BELOW = 2.0**43  # up to here a double is within half a nanosecond
_LATEST = 4e15  # microseconds: the year 2096, and half of what 64 bits of nanoseconds hold
_LOW_DIGITS = 10**12

_decode_doubles = msgspec.json.Decoder(list[float]).decode


def from_doubles(microseconds: NDArray[np.float64]) -> Times:
    if not (np.abs(microseconds) < _LATEST).all():
        raise ValueError("a time is out of range")
    whole = np.floor(microseconds)
    return whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)


def from_texts(texts: list[msgspec.Raw]) -> Times:
    """Raises ValueError unless each is a number."""
    joined = (b"," + b",".join(texts)).replace(b'"', b"")
    doubles = _doubles(joined)
    if len(doubles) != len(texts):
        raise ValueError("a time is not a number")
    times = from_doubles(doubles)
    if b"." not in joined or np.abs(doubles).max() < _EXACT_BELOW:
        return times
    # Times from the epoch share their leading digits, and what is left fits a double.
    high = int(doubles.min()) // _LOW_DIGITS
    prefix = b",%d" % high
    shared = high > 0 and doubles.max() < (high + 1) * _LOW_DIGITS and b"e" not in joined.lower()
    if shared and joined.count(prefix) == len(texts):
        low = from_doubles(_doubles(joined.replace(prefix, b",1")))
        return low + (high - 1) * _LOW_DIGITS * 1000
    return np.array([round(Decimal(text) * 1000) for text in joined[1:].decode().split(",")])


def _doubles(joined: bytes) -> NDArray[np.float64]:
    try:
        return np.array(_decode_doubles(b"[" + joined[1:] + b"]"), np.float64)
    except msgspec.DecodeError:
        raise ValueError("a time is missing, or is not a number") from None
