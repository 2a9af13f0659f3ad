"""Samples what a step computed, and disturbs a run to see how a difference grows."""

import functools
import random
import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from hotstep.tuning.trial.clock import device

_MOST_TENSORS, _MOST_VALUES, _DEEPEST = 4, 64, 3
_STRIDE = 1_000_003  # a prime, so that the places do not line up with any dimension


def tensors_in(value: Any, depth: int = 0) -> Iterator[Any]:
    torch = sys.modules["torch"]
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and not value.is_nested and not value.is_meta:
            yield value
    elif depth < _DEEPEST:
        if isinstance(value, Mapping):
            value = [value[key] for key in value]
        elif not isinstance(value, list | tuple):  # a dataclass, or a distribution
            value = list(getattr(value, "__dict__", {}).values())
        for item in value[:16]:
            yield from tensors_in(item, depth + 1)


def sample(value: Any, whole_numbers: bool = False) -> list[Any]:
    """Lists of numbers, or tensors that are still on the device. `numbers` reads them."""
    tensors = [tensor for tensor in tensors_in(value) if tensor.numel()]
    chosen = [t for t in tensors if (t.is_floating_point() or t.is_complex()) != whole_numbers]
    return [_some_of(t) for t in (chosen if whole_numbers else chosen or tensors)[:_MOST_TENSORS]]


def _some_of(tensor: Any) -> Any:
    tensor = tensor.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.numel() > _MOST_VALUES:
        tensor = tensor.take(_places(tensor.numel(), tensor.device))
    tensor = tensor.abs() if tensor.is_complex() else tensor.clone()
    # Small tensors that lived on would pin the heap, and so change the run's page faults.
    return tensor.flatten().tolist() if tensor.is_cpu else tensor


@functools.lru_cache(64)
def _places(count: int, where: Any) -> Any:
    """The last place is among them: in a sequence, that is the newest token."""
    return count - 1 - sys.modules["torch"].arange(_MOST_VALUES, device=where) * _STRIDE % count


def numbers(samples: list[Any]) -> list[float]:
    lists = (part if isinstance(part, list) else part.cpu().flatten().tolist() for part in samples)
    return [float(number) for part in lists for number in part]


def random_digest() -> int:
    states = [repr(hash(random.getstate()[1])).encode()]
    if generators := sys.modules.get("numpy.random"):
        state = generators.get_state(legacy=False)["state"]
        states.append(repr((state.get("pos"), state.get("key", [0])[0])).encode())
    if torch := sys.modules.get("torch"):
        every = [torch.default_generator, *(device().default_generators if device() else ())]
        states += [bytes(generator.get_state().tolist()) for generator in every]
    return zlib.crc32(b"".join(states))


def reseed() -> None:
    random.seed(1)
    sys.modules["torch"].manual_seed(1)
    if generators := sys.modules.get("numpy.random"):
        generators.seed(1)


def nudge(model: Any, size: float) -> None:
    """Moves every weight by about `size` of itself, or by its last bit if that is more."""
    torch = sys.modules["torch"]
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.is_floating_point() and not torch.nn.parameter.is_lazy(weight):
            noise = torch.randn(weight.shape, generator=generator, device="cpu").to(weight)
            weight.data.addcmul_(weight.data, noise, value=max(size, torch.finfo(weight.dtype).eps))
