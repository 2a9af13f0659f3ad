"""Finding tensors in users' values, without being the one to import torch."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def loaded_torch() -> Any:
    """The torch module, or None in a program that has not imported it."""
    return sys.modules.get("torch")


def is_tensor(value: object) -> bool:
    torch = loaded_torch()
    return torch is not None and isinstance(value, torch.Tensor)


def is_module(value: object) -> bool:
    torch = loaded_torch()
    return torch is not None and isinstance(value, torch.nn.Module)


def parts(value: Any) -> dict[Any, Any] | None:
    """What a container holds, by index, key or field; None for anything else."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return None


def walk(named: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each value and whatever it holds, once, with the expression that reaches it."""
    seen: dict[int, Any] = {}
    pending = list(named.items())[::-1]
    while pending:
        name, value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        yield name, value
        if is_module(value):
            owned = [*value.named_parameters(), *value.named_buffers()]
            pending += [(f"{name}.{path}", tensor) for path, tensor in reversed(owned)]
        elif held := parts(value):
            pending += [
                (f"{name}[{key!r}]", part)
                for key, part in reversed(held.items())
                if not isinstance(part, int | float | str)
            ]


def tensors_in(value: Any) -> list[Any]:
    return [part for _, part in walk({"": value}) if is_tensor(part)]
