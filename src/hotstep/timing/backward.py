"""A variant's forward and backward passes as one variant."""

from dataclasses import replace
from itertools import repeat
from typing import Any

from hotstep.timing.values import loaded_torch, tensors_in
from hotstep.timing.variants import Variant


class ForwardAndBackward:
    """Each call starts with no gradients, as a training step does after `zero_grad()`."""

    def __init__(self, forward: Variant) -> None:
        self._forward = forward
        self._upstream: dict[tuple[Any, ...], Any] = {}
        self._leaves: list[tuple[Any, Any]] | None = None  # each with the gradient that it had

    @property
    def variant(self) -> Variant:
        return replace(self._forward, once=self._once, loop=self._loop)

    def hand_back(self) -> None:
        for leaf, gradient in self._leaves or ():
            leaf.grad = gradient

    def _once(self) -> Any:
        result = self._forward.once()
        tensors = [result] if hasattr(result, "grad_fn") else tensors_in(result)
        outputs = [tensor for tensor in tensors if tensor.requires_grad]
        if not outputs:
            raise ValueError("its result has no backward; give an input requires_grad=True")
        if self._leaves is None:
            self._leaves = [(leaf, leaf.grad) for leaf in _leaves(outputs)]
        for leaf, _ in self._leaves:
            leaf.grad = None
        loaded_torch().autograd.backward(outputs, [self._gradient(out) for out in outputs])
        return result

    def _loop(self, calls: int) -> None:
        for _ in repeat(None, calls):
            self._once()

    def _gradient(self, output: Any) -> Any:
        """The same for every variant. Ones would give softmax and the norms a gradient of 0."""
        key = (output.shape, output.dtype, output.device)
        if key not in self._upstream:
            torch = loaded_torch()
            values = torch.rand(
                output.shape, generator=torch.Generator().manual_seed(0), device="cpu"
            )
            self._upstream[key] = (values + 0.5).to(output.device, output.dtype)
        return self._upstream[key]


def _leaves(outputs: list[Any]) -> list[Any]:
    pending = [output.grad_fn for output in outputs]
    leaves, seen = [output for output in outputs if output.is_leaf], {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if type(node).__name__ == "AccumulateGrad":
                leaves.append(node.variable)
    return leaves
