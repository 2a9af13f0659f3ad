"""What an outermost call of a module says about the step: training or not, and how many samples."""

import sys
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

_DEEPEST_SEARCH = 4
_WIDEST_SEARCH = 64


class Forward(NamedTuple):
    module: int
    is_call: bool  # as against another method, such as `generate`
    is_loss: bool
    has_parameters: bool
    training: bool
    with_gradients: bool
    samples: int | None
    method: int  # tells a module's methods apart

    @property
    def looks_like_evaluation(self) -> bool:
        return not (self.training and self.with_gradients)


def describe(
    arguments: tuple[Any, ...], number: int, method: int, is_call: bool, weighted: bool
) -> Forward:
    torch, module = sys.modules["torch"], arguments[0]
    is_loss = isinstance(module, torch.nn.modules.loss._Loss) or (
        not weighted and type(module).__name__.endswith(("Loss", "Criterion"))
    )
    with torch._C.DisableTorchFunction():
        samples = _leading_dimension(arguments[1:], torch.Tensor, _DEEPEST_SEARCH)
    training = bool(vars(module).get("training", True))
    return Forward(
        number, is_call, is_loss, weighted, training, torch.is_grad_enabled(), samples, method
    )


def _leading_dimension(value: Any, tensor_type: type[Any], depth: int) -> int | None:
    kind = type(value)
    try:
        if issubclass(kind, tensor_type):
            size = value.size(0) if value.dim() else None
            return size if type(size) is int else None
        if depth < 0 or not issubclass(kind, tuple | list | Mapping):
            return None
        for item in islice(value.values() if isinstance(value, Mapping) else value, _WIDEST_SEARCH):
            if (size := _leading_dimension(item, tensor_type, depth - 1)) is not None:
                return size
    except Exception:  # the program's own containers and tensor classes can raise anything
        return None
    return None


# Samples by a forward pass's rank, module and method. A plain dict, since each step makes some.
SampleCounts = dict[tuple[tuple[bool, bool, bool], int, int], int]


def count_samples(counts: SampleCounts, forward: Forward) -> None:
    if forward.samples is not None and not forward.is_loss:
        preferred = forward.is_call == forward.with_gradients
        rank = (forward.has_parameters, forward.with_gradients, preferred)
        key = (rank, forward.module, forward.method)
        counts[key] = counts.get(key, 0) + forward.samples


def add_samples(counts: SampleCounts, more: SampleCounts) -> None:
    for key, samples in more.items():
        counts[key] = counts.get(key, 0) + samples


def models_samples(counts: SampleCounts) -> int | None:
    """The samples that the model was given.

    A step may call several modules, and each sees the same samples. The model is the first that
    has parameters and is being trained. In training, a method such as `training_step` counts only
    if it calls no module; in inference it leads, since `generate` calls one for every token.
    Methods that disagree on the count, like a sampler's, give none.
    """
    if len(counts) < 2:
        return next(iter(counts.values()), None)
    model = max(counts, key=lambda key: key[0])[:2]
    totals = {count for key, count in counts.items() if key[:2] == model}
    return totals.pop() if len(totals) == 1 else None
