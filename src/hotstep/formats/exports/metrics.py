"""What the exports have in common: what to weigh by, and how to name a frame."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotstep.errors import HotstepError
from hotstep.model.frames import DEVICE_KINDS, Frame, Kind
from hotstep.model.nodes import Measures
from hotstep.model.profile import Profile
from hotstep.model.torch_names import STACK_MODULE_PREFIX


class Metric(NamedTuple):
    name: str
    unit: Literal["nanoseconds", "count"]
    values: Measures  # each node's own


def metrics(profile: Profile) -> list[Metric]:
    """Those that the profile has, with the one to show first."""
    nodes = profile.nodes
    device = np.nan_to_num(nodes.device_ns)
    on_device = profile.is_kind(*DEVICE_KINDS)
    if profile.flat and device[~on_device].any():
        device = device * ~on_device  # a table's operators include their kernels' time
    found = [
        Metric("host", "nanoseconds", rounded(nodes.self_ns)),
        Metric("device", "nanoseconds", rounded(device)),
        Metric("samples", "count", rounded(nodes.stack_samples)),
    ]
    found = [metric for metric in found if metric.values.any()]
    if not found:
        raise HotstepError("the profile has no self times or samples to export; record for longer")
    return found


def rounded(values: Measures) -> Measures:
    return np.rint(np.nan_to_num(values))


def whole(values: NDArray[Any]) -> list[int]:
    return [round(value) for value in np.nan_to_num(values).tolist()]


def name_of(frame: Frame) -> str:
    """Viewers have no kinds, so a module says that it is one, as in torch.profiler's traces."""
    return encodable(STACK_MODULE_PREFIX + frame.name if frame.kind == Kind.MODULE else frame.name)


def encodable(text: str) -> str:
    """Lone surrogates, which stand for the bytes of a path that is not UTF-8, become escapes."""
    return text.encode("utf-8", "backslashreplace").decode()
