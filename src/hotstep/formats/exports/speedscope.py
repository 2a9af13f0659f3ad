"""speedscope's JSON: a sampled profile for each thread, and one for the device."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from hotstep.formats.exports.metrics import Metric, encodable, metrics, name_of
from hotstep.formats.exports.stacks import callers, leading_to, spell
from hotstep.model.call_paths import merge_call_paths
from hotstep.model.frames import MAIN_PROCESS, Frame, Kind
from hotstep.model.nodes import Indices
from hotstep.model.profile import Profile
from hotstep.version import __version__


def pieces(profile: Profile) -> Iterator[bytes]:
    measured = metrics(profile)
    yield _left_open(
        {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "exporter": f"hotstep@{__version__}",
            "name": encodable(profile.run.title or profile.run.collector),
            "shared": {"frames": [_frame(frame) for frame in profile.frames]},
            "profiles": [],
        }
    )
    graphs = (graph for metric in measured for graph in _graphs(profile, metric))
    for number, graph in enumerate(graphs):
        if number:
            yield b","
        yield from graph
    yield b"]}"


def _left_open(fields: dict[str, Any]) -> bytes:
    """An object whose last field is an empty list, up to where the list's items go."""
    return json.dumps(fields, separators=(",", ":")).encode().removesuffix(b"]}")


def _frame(frame: Frame) -> dict[str, Any]:
    place = {"file": encodable(frame.file), "line": frame.line}
    return {"name": name_of(frame) or "?"} | {key: value for key, value in place.items() if value}


def _graphs(profile: Profile, metric: Metric) -> Iterator[Iterator[bytes]]:
    """The heaviest first, since speedscope opens on the first."""
    frame = profile.nodes.frame
    names, graph = (["device"], frame * 0) if metric.name == "device" else _threads(profile)
    key = (graph.astype(np.int64) << 32) + frame
    paths = merge_call_paths(callers(profile, headings=False), key)
    weights, totals = paths.sum(metric.values), np.bincount(graph, metric.values)
    wanted, last = weights > 0, frame[paths.first_node]
    by_graph: dict[int, list[int]] = {}
    for path in leading_to(paths, wanted):
        by_graph.setdefault(int(graph[paths.first_node[path]]), []).append(path)

    def written(index: int) -> Iterator[bytes]:
        unit = "none" if metric.unit == "count" else metric.unit
        heading = {"type": "sampled", "name": names[index], "unit": unit}
        yield _left_open(heading | {"startValue": 0, "endValue": int(totals[index]), "samples": []})
        in_order: list[bytes] = []
        for path, stack in spell(paths, by_graph[index], wanted, lambda path: b",%d" % last[path]):
            yield (b",[%b]" if in_order else b"[%b]") % stack[1:]
            in_order.append(b"%d" % weights[path])
        yield b'],"weights":[%b]}' % b",".join(in_order)

    return map(written, sorted(by_graph, key=lambda index: -totals[index]))


def _threads(profile: Profile) -> tuple[list[str], Indices]:
    """The threads' names, and each node's among them."""
    heading = profile.nodes.nearest(profile.is_kind(Kind.PROCESS, Kind.THREAD))
    headings, which = np.unique(heading, return_inverse=True)
    names: dict[str, int] = {}
    numbers = [names.setdefault(_thread_name(profile, node), len(names)) for node in headings]
    return list(names), np.array(numbers, np.int32)[which]


def _thread_name(profile: Profile, node: int) -> str:
    name = name_of(profile.frame_of(node))
    if profile.kind[node] == Kind.PROCESS:
        return name
    process = name_of(profile.frame_of(profile.nodes.parent[node]))
    return name if process == MAIN_PROCESS else f"{process}: {name}"
