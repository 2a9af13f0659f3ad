"""Hangs launches and kernels on a finished profile's tree."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotstep.formats.trace.tree import NO_LAUNCH
from hotstep.model.builder import derive_cumulative
from hotstep.model.frames import DEVICE_KINDS, FUNCTION_KINDS, OPERATOR_KINDS, Frame, Kind, Phase
from hotstep.model.invariants import check
from hotstep.model.nodes import KEY_COLUMNS, MEASURE_COLUMNS, NONE, Measures, Nodes
from hotstep.model.profile import Profile
from hotstep.model.steps import Timeline
from hotstep.record.writer.capture import NodeMap
from hotstep.record.writer.device.placing import caller_of
from hotstep.record.writer.device.tally import Entry, Path, Tally

UNPLACED = "(launched from unrecorded code)"

_DEVICE_COLUMNS = ("device_ns", "device_busy_ns", "device_idle_ns")


class Growth:
    def __init__(self, profile: Profile, node_of: NodeMap, is_steady: bool) -> None:
        self._profile, self._node_of, self._is_steady = profile, node_of, is_steady
        self._frames = {frame: index for index, frame in enumerate(profile.frames)}
        self._columns = {name: column.tolist() for name, column in profile.nodes.columns()}
        self._columns |= {name: [0.0] * len(profile.nodes) for name in _DEVICE_COLUMNS}
        self._children: dict[tuple[int, Frame], int] = {}
        self._kinds: list[int] = profile.kind.tolist()
        self._blank: dict[str, float] = dict.fromkeys(KEY_COLUMNS, NONE) | {"folded": 0}
        for name in MEASURE_COLUMNS:
            self._blank[name] = np.nan if np.isnan(self._columns[name]).all() else 0.0
        self._timeline: Timeline | None = None

    def add(self, tally: Tally, idle_scale: float = 1) -> None:
        """A runtime call's time is taken from its caller's own, so the host's totals stay."""
        columns = self._columns
        for (path, name), amount in tally.sums.items():
            node = self._leaf(path)
            if name == "device_idle_ns":
                amount = round(amount * idle_scale)
            for column in (name, f"steady_{name}") if self._is_steady else (name,):
                if column in columns and name == "self_ns":
                    caller = columns["parent"][node]
                    moved = min(amount, columns[column][caller])
                    columns[column][caller] -= moved
                    columns[column][node] += moved
                elif column in columns:
                    columns[column][node] += amount

    def add_timeline(self, step: int, wall_ns: int, entries: list[Entry]) -> None:
        rows = [(self._leaf(path), start, ns) for path, start, ns in entries if path != (NONE, ())]
        node, start, ns = np.array(rows, np.float64).reshape(-1, 3).T
        shortest_ns = int(ns.min()) if len(ns) else 0
        nodes = node.astype(np.int32)
        self._timeline = Timeline(
            "device", step, wall_ns, shortest_ns, nodes, start, ns, np.empty(0)
        )

    def profile(self, sampled: list[Tally]) -> Profile:
        device_samples = self._device_samples(sampled)
        old, size = self._profile, len(self._profile.nodes)
        columns: dict[str, Any] = {
            name: np.array(values, np.int32 if name in KEY_COLUMNS else np.float64)
            for name, values in self._columns.items()
        }
        columns["device_idle_ns"] = self._idle_with_python_inside_operators(Nodes(**columns))
        derived = derive_cumulative(Nodes(**columns))
        columns["device_cumulative_ns"] = derived.pop("device_cumulative_ns")
        for name, values in derived.items():
            columns[name][size:] = values[size:]
        grown_size, samples = len(self._kinds), old.step_samples
        grown = replace(
            old,
            frames=list(self._frames),
            nodes=Nodes(**columns),
            step_samples=np.pad(samples, ((0, 0), (0, grown_size - size)))
            if len(samples)
            else samples,
            device_samples=device_samples,
            timelines=[
                replace(
                    timeline,
                    self_ns=np.pad(timeline.self_ns, (0, grown_size - len(timeline.self_ns))),
                )
                for timeline in filter(None, [*old.timelines, self._timeline])
            ],
        )
        check(grown)
        return grown

    def _idle_with_python_inside_operators(self, nodes: Nodes) -> Measures:
        """Kineto sees an operator whole, so its gaps are shared with the functions that it ran."""
        kinds, idle_ns = np.array(self._kinds), nodes.device_idle_ns
        operator = nodes.nearest(np.isin(kinds, OPERATOR_KINDS))
        shares = np.isin(kinds, (*OPERATOR_KINDS, *FUNCTION_KINDS)) & (operator != NONE)
        self_ns = np.nan_to_num(nodes.steady_self_ns if self._is_steady else nodes.self_ns) * shares
        whole_ns, gaps_ns = (
            np.bincount(operator[shares], ns[shares], len(nodes))[operator]
            for ns in (self_ns, idle_ns)
        )
        shared_ns = np.rint(gaps_ns * self_ns / np.maximum(whole_ns, 1))
        return np.where(shares & (whole_ns > 0), shared_ns, idle_ns)

    def _device_samples(self, sampled: list[Tally]) -> NDArray[np.float32]:
        samples = np.zeros((len(sampled), len(self._kinds)), np.float32)
        for row, tally in zip(samples, sampled, strict=True):
            for (path, name), ns in tally.sums.items():
                if name == "device_ns":
                    row[self._leaf(path)] += ns
        return samples

    def _leaf(self, path: Path) -> int:
        known_as, below = path
        node = self._holder(known_as)
        if node == NONE and not below:
            return self._kinds.index(Kind.THREAD) if Kind.THREAD in self._kinds else 0
        if node == NONE:
            heading = NO_LAUNCH if below[0].kind in DEVICE_KINDS else UNPLACED
            node = self._child(0, Frame(Kind.GROUP, heading))
        for frame in below:
            node = self._child(node, frame)
        return node

    def _holder(self, known_as: int) -> int:
        number = max(known_as, int(caller_of(np.array(known_as))))
        node = int(self._node_of[number]) if 0 <= number < len(self._node_of) else NONE
        if node != NONE and known_as < NONE:
            node = self._columns["parent"][node]
            while self._kinds[node] in (Kind.MODULE, Kind.SCRIPT):  # which hold no time
                node = self._columns["parent"][node]
        return node

    def _child(self, parent: int, frame: Frame) -> int:
        columns = self._columns
        if (parent, frame) not in self._children:
            self._children[parent, frame] = len(self._kinds)
            row = self._blank | {
                "parent": parent,
                "frame": self._frames.setdefault(frame, len(self._frames)),
                # Which of a function's own lines made the call is not known.
                "line": 0 if self._kinds[parent] == Kind.PYTHON else columns["line"][parent],
                "phase": columns["phase"][parent] if parent else Phase.OTHER,
            }
            self._kinds.append(frame.kind)
            for name, value in row.items():
                columns[name].append(value)
        return self._children[parent, frame]
