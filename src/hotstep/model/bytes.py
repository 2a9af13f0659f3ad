"""The least that an operator must move: each input and each output, once.

No source records outputs, so each family of operators has a rule for them.
"""

import json
import math
from collections.abc import Callable

import numpy as np

from hotstep.model import torch_names as names
from hotstep.model.flops import convolved
from hotstep.model.inputs import ITEM_BYTES, Tensor

_Rule = Callable[[list[Tensor], list[str]], float]


def _item(tensor: Tensor) -> float:
    return ITEM_BYTES.get(tensor.dtype, math.nan)


def _size(tensor: Tensor) -> float:
    """A dimension that is broadcast is in memory once."""
    strides = tensor.strides or [1] * len(tensor.shape)
    held = (size if stride else min(size, 1) for size, stride in zip(tensor.shape, strides))  # noqa: B905
    return math.prod(held) * _item(tensor)


def _full(tensor: Tensor) -> float:
    return math.prod(tensor.shape) * _item(tensor)


def _read(tensors: list[Tensor], _arguments: object = None) -> float:
    return sum(map(_size, tensors))


def _at(tensors: list[Tensor], *positions: int) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.position in positions]


def _and_like(*positions: int) -> _Rule:
    """For operators with an output the size of each of these arguments."""
    return lambda tensors, _: _read(tensors) + sum(map(_full, _at(tensors, *positions)))


def _elementwise(tensors: list[Tensor], _arguments: list[str], item: float = 0) -> float:
    shaped = [tensor for tensor in tensors if tensor.shape] or tensors
    floating = [tensor for tensor in shaped if "float" in tensor.dtype] or shaped
    count = math.prod(np.broadcast_shapes(*(tuple(tensor.shape) for tensor in tensors)))
    return _read(tensors) + count * (item or max(map(_item, floating)))


def _reduction(tensors: list[Tensor], arguments: list[str]) -> float:
    if len(tensors) > 1 and tensors[1].position == 1:  # max(a, b)
        return _elementwise(tensors, arguments)
    given = tensors[0]
    over = json.loads(arguments[1].lower()) if len(arguments) > 1 and arguments[1] else []
    over = [over] if type(over) is int else over if isinstance(over, list) else []
    gone = {dimension % max(len(given.shape), 1) for dimension in over}
    kept = [size for dimension, size in enumerate(given.shape) if gone and dimension not in gone]
    return _size(given) + math.prod(kept) * _item(given)


def _product(first: int) -> _Rule:
    def count(tensors: list[Tensor], _arguments: list[str]) -> float:
        left, right = _at(tensors, first, first + 1)
        outputs = math.prod(left.shape[:-1]) * (right.shape[-1] if len(right.shape) > 1 else 1)
        item = {"int8": 4, "float8": 2}.get(left.dtype, _item(left))
        return _read(_at(tensors, *range(first + 2))) + outputs * item

    return count


def _convolution(tensors: list[Tensor], arguments: list[str]) -> float:
    given, weight = _at(tensors, 0, 1)
    outputs = math.prod(convolved(given.shape, weight.shape, arguments))
    return _read(tensors) + outputs * _item(given)


def _convolution_backward(tensors: list[Tensor], arguments: list[str]) -> float:
    gradient, given, weight = _at(tensors, 0, 1, 2)
    of_input, of_weight, _ = json.loads(arguments[10].lower())
    # Either gradient reads one of the two, and writes the like of the other.
    return float(_size(gradient) + (of_input + of_weight) * (_size(given) + _size(weight)))


def _rows(table: int, indices: int, dimension: int | None = None) -> _Rule:
    """Only the rows that are picked are read."""

    def count(tensors: list[Tensor], arguments: list[str]) -> float:
        (source,), (picks,) = _at(tensors, table), _at(tensors, indices)
        along = source.shape[int(arguments[1]) if dimension is None else dimension]
        picked = _full(source) / along * math.prod(picks.shape)
        return _size(picks) + min(picked, _size(source)) + picked

    return count


def _gather(tensors: list[Tensor], _arguments: list[str]) -> float:
    source, picks = tensors[:2]
    picked = math.prod(picks.shape) * _item(source)
    return _size(picks) + min(picked, _size(source)) + picked


def _rows_backward(tensors: list[Tensor], arguments: list[str]) -> float:
    return _read(tensors) + int(arguments[2]) * tensors[0].shape[-1] * _item(tensors[0])


def _loss(tensors: list[Tensor], _arguments: list[str]) -> float:
    """One score is read for each target."""
    scores, targets = tensors[:2]
    return _size(targets) + math.prod(targets.shape) * _item(scores)


def _max_pool(tensors: list[Tensor], arguments: list[str]) -> float:
    """It also writes where each maximum was."""
    given = tensors[0]
    kernel, stride, padding, dilation, ceiling = (json.loads(a.lower()) for a in arguments[1:6])
    geometry = (
        values * (2 // len(values)) for values in (kernel, stride or kernel, padding, dilation)
    )
    rounded = math.ceil if ceiling else math.floor
    sizes = [
        rounded((size + 2 * p - d * (k - 1) - 1) / s) + 1
        for size, k, s, p, d in zip(given.shape[-2:], *geometry, strict=True)
    ]
    return float(_size(given) + math.prod([*given.shape[:-2], *sizes]) * (_item(given) + 8))


_RULES: dict[str, _Rule] = {
    name: rule
    for family, rule in (
        (names.ELEMENTWISE, _elementwise),
        (names.COMPARISONS, lambda tensors, arguments: _elementwise(tensors, arguments, item=1)),
        (names.IN_PLACE | names.LIKE_FIRST | names.FOREACH, _and_like(0)),
        (names.LIKE_SECOND, _and_like(1)),
        (names.DROPOUTS, lambda t, _: 2 * _size(t[0]) + math.prod(t[0].shape)),
        (names.OVERWRITING, _read),
        (names.REDUCTIONS, _reduction),
        (names.PRODUCTS | names.PRODUCT_HELPERS, _product(0)),
        (names.BIASED_PRODUCTS | names.BIASED_PRODUCT_HELPERS, _product(1)),
        (names.CONVOLUTIONS | names.CONVOLUTION_HELPERS, _convolution),
        (names.CONVOLUTIONS_BACKWARD, _convolution_backward),
        (names.ATTENTION | names.ATTENTION_HELPERS | names.RECURRENT, _and_like(0)),
        (names.ATTENTION_BACKWARD | names.ATTENTION_BACKWARD_HELPERS, _and_like(1, 2, 3)),
        (names.RECURRENT_BACKWARD, _and_like(0, 1, 2)),
        (names.FUSED_ADAM, _and_like(0, 2, 3, 4)),
        (names.FUSED_SGD, _and_like(0, 2)),
        ({names.EMBEDDING}, _rows(0, 1, dimension=0)),
        ({names.EMBEDDING_BACKWARD}, _rows_backward),
        ({names.INDEX_SELECT}, _rows(0, 2)),
        ({names.GATHER}, _gather),
        ({names.NLL_LOSS}, _loss),
        ({names.NLL_LOSS_BACKWARD}, lambda t, _: _read(_at(t, 0, 2)) + _full(t[1])),
        ({names.MAX_POOL}, _max_pool),
    )
    for name in family
}
HAVE_RULES = frozenset(_RULES)


def bytes_a_call(name: str, tensors: list[Tensor], arguments: list[str]) -> float:
    """NaN for an operator with no rule, and where the inputs do not say."""
    try:
        count = _RULES[name](tensors, arguments) if tensors else math.nan
    except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError):
        return math.nan
    return count if 0 <= count < 1e18 else math.nan
