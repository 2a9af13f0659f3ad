"""What the exports that draw stacks have in common: what to weigh by, and each node's stack."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotstep.errors import HotstepError
from hotstep.model.frames import DEVICE_KINDS, Frame, Kind
from hotstep.model.nodes import NONE
from hotstep.model.profile import Profile


class Metric(NamedTuple):
    name: str
    unit: Literal["nanoseconds", "count"]
    values: list[int]  # each node's own


def metrics(profile: Profile) -> list[Metric]:
    """Those that the profile has, with the one to show first."""
    nodes = profile.nodes
    device = np.nan_to_num(nodes.device_ns)
    on_device = profile.is_kind(*DEVICE_KINDS)
    if profile.flat and device[~on_device].any():
        device = device * ~on_device  # a table's operators include their kernels' time
    found = [
        Metric("host", "nanoseconds", whole(nodes.self_ns)),
        Metric("device", "nanoseconds", whole(device)),
        Metric("samples", "count", whole(nodes.stack_samples)),
    ]
    found = [metric for metric in found if any(metric.values)]
    if not found:
        raise HotstepError("the profile has no self times or samples to export; record for longer")
    return found


def whole(values: NDArray[Any]) -> list[int]:
    return [round(value) for value in np.nan_to_num(values).tolist()]


class Stacks:
    """A process or a thread is part of a stack only where the profile has several."""

    def __init__(self, profile: Profile) -> None:
        shown = np.ones(len(profile.nodes), bool)
        for kind in (Kind.PROCESS, Kind.THREAD):
            if len(np.unique(profile.nodes.frame[profile.is_kind(kind)])) == 1:
                shown &= ~profile.is_kind(kind)
        self._above: list[int] = profile.nodes.of_parent(profile.nodes.nearest(shown)).tolist()

    def of(self, node: int) -> list[int]:
        """The nodes from the outermost to this one."""
        stack = [node]
        while (node := self._above[node]) != NONE:
            stack.append(node)
        return stack[::-1]


def name_of(frame: Frame) -> str:
    """Viewers have no kinds, so a module says that it is one, as in torch.profiler's traces."""
    return encodable(f"nn.Module: {frame.name}" if frame.kind == Kind.MODULE else frame.name)


def encodable(text: str) -> str:
    """Lone surrogates, which stand for the bytes of a path that is not UTF-8, become escapes."""
    return text.encode("utf-8", "backslashreplace").decode()
