"""Copies of the variants' inputs, to tell when one is changed and to put it back."""

import copy
import operator
import random
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, Protocol

import numpy as np

from hotstep.timing.values import is_tensor, loaded_torch, walk
from hotstep.timing.variants import Variant


class Saved(Protocol):
    def changed(self) -> bool: ...
    def restore(self) -> None: ...


class Inputs:
    def __init__(self, variants: Iterable[Variant]) -> None:
        self.saved: list[tuple[str, Saved]] = []
        self.tensors: list[tuple[str, Any]] = []
        seen: set[int] = set()
        for variant in variants:
            # A list or dict that a function merely refers to is its cache or its log: no input.
            for named, given in ((variant.inputs, True), (variant.surroundings, False)):
                for name, value in walk(named):
                    if id(value) not in seen and (saved := _save(value, containers=given)):
                        seen.add(id(value))
                        self.saved.append((name, saved))
                        if is_tensor(value):
                            self.tensors.append((name, value))
        self._gradients = [(tensor, tensor.grad) for _, tensor in self.tensors if tensor.is_leaf]
        self.clear_gradients()

    def restore(self) -> list[tuple[str, Saved]]:
        """Put back whatever has changed, and say what that was."""
        changed = [(name, saved) for name, saved in self.saved if saved.changed()]
        for _, saved in changed:
            saved.restore()
        return changed

    def clear_gradients(self) -> None:
        """Give each leaf a copy of its first gradient, which a variant may then add to."""
        for tensor, gradient in self._gradients:
            tensor.grad = None if gradient is None else gradient.clone()

    def hand_back(self) -> None:
        self.restore()
        for tensor, gradient in self._gradients:
            tensor.grad = gradient


def _save(value: Any, *, containers: bool) -> Saved | None:
    if is_tensor(value):
        torch = loaded_torch()
        if torch.nn.parameter.is_lazy(value):
            return None
        unusual = value.is_meta or value.is_nested or value.is_quantized
        plain = type(value.data) is torch.Tensor and value.layout == torch.strided and not unusual
        return _SavedTensor(value) if plain else None
    if isinstance(value, np.ndarray) and value.flags.writeable:
        return _SavedArray(value)
    if containers and isinstance(value, list | dict | set | bytearray):
        return _SavedContainer(value)
    return None


class _SavedTensor:
    def __init__(self, tensor: Any) -> None:
        self._tensor, self._requires_grad = tensor, tensor.requires_grad
        # `.data` keeps the shape through `t_()`, and writing to it leaves autograd's checks alone.
        self._alias = self._memory = tensor.data
        for dimension, stride in enumerate(tensor.stride()):
            if stride == 0 and tensor.shape[dimension] > 1:  # expanded, so not writable as it is
                self._memory = self._memory.narrow(dimension, 0, 1)
        self._values = self._memory.to("cpu", copy=True)  # a device may have no room for two

    def changed(self) -> bool:
        now, then = self._memory.cpu(), self._values
        same_values = ((now == then) | ((now != now) & (then != then))).all()
        return (
            self._reshaped() or self._tensor.requires_grad != self._requires_grad or not same_values
        )

    def restore(self) -> None:
        with loaded_torch().inference_mode() if self._memory.is_inference() else nullcontext():
            self._memory.copy_(self._values)
            if self._reshaped():
                self._tensor.data = self._alias
        if self._tensor.requires_grad != self._requires_grad:
            if self._tensor.is_leaf:
                self._tensor.requires_grad_(self._requires_grad)
            elif self._tensor._base is None:  # an in-place operator has tied it into a graph
                self._tensor.detach_()

    def _reshaped(self) -> bool:
        now, then = ((t.shape, t.stride(), t.dtype, t.device) for t in (self._tensor, self._alias))
        return now != then or self._tensor.data_ptr() != self._alias.data_ptr()


class _SavedArray:
    def __init__(self, array: Any) -> None:
        self._array, self._values = array.view(), array.copy()

    def changed(self) -> bool:
        return bool(self._array.tobytes() != self._values.tobytes())

    def restore(self) -> None:
        self._array[...] = self._values


class _SavedContainer:
    def __init__(self, container: Any) -> None:
        self._container, self._items = container, copy.copy(container)

    def changed(self) -> bool:
        now, then = self._container, self._items
        if isinstance(now, set | bytearray):
            return bool(now != then)
        if isinstance(now, dict):
            now, then = [*now, *now.values()], [*then, *then.values()]
        return len(now) != len(then) or not all(map(operator.is_, now, then))

    def restore(self) -> None:
        if isinstance(self._container, list | bytearray):
            self._container[:] = self._items
        else:
            self._container.clear()
            self._container.update(self._items)


class RandomState:
    """The global generators of Python, numpy and torch, as they are now."""

    def __init__(self) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        torch = loaded_torch()
        self._torch = torch.get_rng_state() if torch else None
        self._cuda = torch.cuda.get_rng_state_all() if torch and torch.cuda.is_initialized() else []

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        if self._torch is not None:
            loaded_torch().set_rng_state(self._torch)
        if self._cuda:
            loaded_torch().cuda.set_rng_state_all(self._cuda)
