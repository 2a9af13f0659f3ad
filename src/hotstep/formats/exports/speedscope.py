"""speedscope's JSON: a sampled profile for each thread, and one for the device."""

import json
from collections import defaultdict
from typing import Any

from hotstep.formats.exports.metrics import Metric, Stacks, encodable, metrics, name_of
from hotstep.model.frames import MAIN_PROCESS, Frame, Kind
from hotstep.model.profile import Profile
from hotstep.version import __version__

_HEADINGS = (Kind.PROCESS, Kind.THREAD)


def render(profile: Profile) -> bytes:
    file = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": f"hotstep@{__version__}",
        "name": encodable(profile.run.title or profile.run.collector),
        "shared": {"frames": [_frame(frame) for frame in profile.frames]},
        "profiles": [each for metric in metrics(profile) for each in _profiles(profile, metric)],
    }
    return json.dumps(file, separators=(",", ":")).encode()


def _frame(frame: Frame) -> dict[str, Any]:
    place = {"file": encodable(frame.file), "line": frame.line}
    return {"name": name_of(frame) or "?"} | {key: value for key, value in place.items() if value}


def _profiles(profile: Profile, metric: Metric) -> list[dict[str, Any]]:
    """The heaviest first, since speedscope opens on the first."""
    frames, stacks = profile.nodes.frame.tolist(), Stacks(profile)
    is_heading = profile.is_kind(*_HEADINGS)
    threads = profile.nodes.nearest(is_heading).tolist()
    by_thread: dict[str, list[tuple[list[int], int]]] = defaultdict(list)
    for node, value in enumerate(metric.values):
        if value:
            stack = [each for each in stacks.of(node) if not is_heading[each]] or [node]
            name = "device" if metric.name == "device" else _thread_name(profile, threads[node])
            by_thread[name].append(([frames[each] for each in stack], value))
    profiles: list[dict[str, Any]] = []
    for name, samples in by_thread.items():
        samples.sort()  # so that a function's samples lie together in the time-order view
        weights = [weight for _, weight in samples]
        profiles.append(
            {
                "type": "sampled",
                "name": name,
                "unit": "none" if metric.unit == "count" else metric.unit,
                "startValue": 0,
                "endValue": sum(weights),
                "samples": [stack for stack, _ in samples],
                "weights": weights,
            }
        )
    return sorted(profiles, key=lambda each: -each["endValue"])


def _thread_name(profile: Profile, node: int) -> str:
    name = name_of(profile.frame_of(node))
    if profile.kind[node] == Kind.PROCESS:
        return name
    process = name_of(profile.frame_of(profile.nodes.parent[node]))
    return name if process == MAIN_PROCESS else f"{process}: {name}"
