"""Finds the attention and padding masks in a module's call, and how long their sequences are.

It runs no operator and none of the program's code.
"""

import sys
from collections import UserDict
from collections.abc import Iterator
from itertools import islice
from types import FunctionType
from typing import Any

from hotstep.record.classify.objects import attributes, is_subclass, items_in, shape_of

_NAMES = ("attention_mask", "attn_mask", "input_mask", "src_mask", "pad_mask", "padding_mask")
_DEEPEST_SEARCH, _WIDEST_SEARCH = 3, 32
_MOST_POSITIONS, _MOST_ROWS = 1 << 20, 256


def class_name(module: object) -> str:
    return str(type.__dict__["__name__"].__get__(type(module)))


def given_to(arguments: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """`arguments` are the module, and then the tuple and the dict of its call."""
    module, *rest = arguments
    positional = rest[0] if rest and type(rest[0]) is tuple else ()
    named = [*zip(_parameters(module), positional, strict=False), *_named(rest, _DEEPEST_SEARCH)]
    for name, value in named:
        is_mask = type(name) is str and (name == "mask" or name.endswith(_NAMES))
        if is_mask and type(value) is sys.modules["torch"].Tensor and _rows_and_width(value):
            yield name, value


def _parameters(module: object) -> tuple[str, ...]:
    for kind in type.__dict__["__mro__"].__get__(type(module)):
        forward = type.__dict__["__dict__"].__get__(kind).get("forward")
        if forward is not None:
            code = forward.__code__ if type(forward) is FunctionType else None
            return code.co_varnames[1 : code.co_argcount] if code else ()
    return ()


def _named(value: Any, depth: int) -> Iterator[tuple[Any, Any]]:
    if is_subclass(UserDict, type(value)):
        value = attributes(value).get("data")
    if issubclass(type(value), dict):
        yield from list(islice(dict.items(value), _WIDEST_SEARCH))
    for item in islice(items_in(value), _WIDEST_SEARCH) if depth else ():
        yield from _named(item, depth - 1)


def _rows_and_width(mask: Any) -> tuple[int, int] | None:
    """Of a plain mask with one row a sequence, whatever dimensions of one lie between the two."""
    torch, shape = sys.modules["torch"], shape_of(mask) or ()
    if len(shape) < 2 or set(shape[1:-1]) - {1} or not 0 < shape[0] * shape[-1] <= _MOST_POSITIONS:
        return None
    with torch._C.DisableTorchFunction():
        is_plain = mask.layout is torch.strided and not mask.requires_grad and not mask.is_meta
    return (shape[0], shape[-1]) if is_plain else None


def is_on_cpu(mask: Any) -> bool:
    with sys.modules["torch"]._C.DisableTorchFunction():
        return bool(mask.is_cpu)


def copied_to_cpu(mask: Any) -> Any:
    """This does run an operator, so it is for when the steps are over."""
    native = sys.modules["torch"]._C
    with native.DisableTorchFunction(), native._DisableTorchDispatch():
        return mask.cpu()


def lengths(name: str, mask: Any) -> tuple[int, list[int]] | None:
    """The mask's width and each sequence's length. None unless all padding is at the rows' ends."""
    if not (size := _rows_and_width(mask)) or not (found := _rows(mask, *size)):
        return None
    width, sequences = size[1], []
    # Zero marks padding, but in a mask that is named for its padding and in one that is added.
    zero_is_kept = "pad" in name or any(b"\x02" in row for row in found)
    for row in found:
        marks = row.replace(b"\x02", b"\x01")
        kept = marks.strip(b"\x01" if zero_is_kept else b"\0")
        if (b"\x01" if zero_is_kept else b"\0") in kept:
            return None
        sequences.append(len(kept))
    is_causal = size[0] == width and sequences == list(range(1, len(sequences) + 1))
    # A row that hides everything is more likely a mask of the opposite sense.
    return None if is_causal or not all(sequences) else (width, sequences)


_SIGNS = bytes([0, *[1] * 127, *[2] * 128])


def _rows(mask: Any, rows: int, width: int) -> list[bytes] | None:
    """A byte for each position: 0 for zero, 2 for a negative number, and 1 for any other."""
    torch, ctypes = sys.modules["torch"], sys.modules.get("ctypes")
    with torch._C.DisableTorchFunction():
        try:
            address, strides, item = mask.data_ptr(), mask.stride(), mask.element_size()
        except RuntimeError:  # under vmap, it has no storage
            return None
        # The byte of a number that tells 0 from 1 and from a large negative one.
        telling = item - 1 if mask.is_floating_point() else 0
    if not ctypes or not address or (width > 1 and strides[-1] != 1):
        return None
    starts = (address + row * strides[0] * item for row in range(min(rows, _MOST_ROWS)))
    return [ctypes.string_at(at, width * item)[telling::item].translate(_SIGNS) for at in starts]
