"""Untimed first runs: what each variant returns, raises and changes."""

from dataclasses import dataclass
from typing import Any

from hotstep.timing.inputs import Inputs, RandomState, Saved
from hotstep.timing.results import Incomparable, difference, keep
from hotstep.timing.values import tensors_in
from hotstep.timing.variants import Variant


@dataclass(frozen=True)
class Trial:
    result: Any  # from `keep`
    gradients: dict[str, Any]
    repeatable: bool  # a second call, with other random numbers, gave the same
    changed: list[tuple[str, Saved]]
    devices: set[Any]


def try_out(variant: Variant, inputs: Inputs, seed: RandomState) -> Trial:
    """Every variant starts from the same inputs and the same random numbers."""
    seed.restore()
    inputs.clear_gradients()
    try:
        returned = variant.once()
        result = keep(returned)
        gradients = {
            f"{name}.grad": keep(tensor.grad)
            for name, tensor in inputs.tensors
            if tensor.is_leaf and tensor.grad is not None
        }
        changed = inputs.restore()
        inputs.clear_gradients()
        again = keep(variant.once())
    finally:
        changed_later = inputs.restore()
    try:
        repeatable = difference(result, again) is None
    except Incomparable:
        repeatable = True
    changed += [entry for entry in changed_later if entry not in changed]
    devices = {tensor.device for tensor in tensors_in(returned)}
    return Trial(result, gradients, repeatable, changed, devices)


def agreement(first: Trial, other: Trial) -> tuple[bool | None, str]:
    """Whether `other` gave the result that `first` did, and if not, or if unknown, why."""
    # Variants with parameters of their own have only the gradients of their inputs in common.
    shared = [name for name in first.gradients if name in other.gradients]
    if not shared and (first.result is None or other.result is None):
        return None, "there is no result to compare"
    try:
        found = difference(first.result, other.result)
        for name in shared:
            if not found and (found := difference(first.gradients[name], other.gradients[name])):
                found += f", in {name}"
    except Incomparable as error:
        return None, str(error)
    if not found:
        return True, ""
    if not first.repeatable and not other.repeatable and not found.startswith("shape"):
        return None, "both results are random"
    return False, found
