"""Builds a Profile a node at a time. Every reader feeds this."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from hotstep.model.frames import MAIN_PROCESS, Frame, Kind, Phase
from hotstep.model.invariants import check
from hotstep.model.nodes import KEY_COLUMNS, MEASURE_COLUMNS, NONE, Nodes
from hotstep.model.profile import Profile
from hotstep.model.run import Run

_PHASE = KEY_COLUMNS.index("phase")


class Builder:
    """Asking twice for the same node gives the same index, so measures add up.

    `measures` names the columns that the source has; the others are not measured. The cumulative
    columns and primitive_calls are derived from the tree unless they are named or it is flat.
    """

    def __init__(self, measures: Iterable[str]) -> None:
        self.frames: list[Frame] = []
        self.measures: dict[str, list[float]] = {name: [] for name in measures}
        self._keys: list[tuple[int, ...]] = []
        self._nodes: dict[tuple[int, ...], int] = {}
        self._frames: dict[Frame, int] = {}
        self._shapes: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._keys)

    def frame(self, kind: Kind, name: str, file: str = "", line: int = 0) -> int:
        frame = Frame(kind, name, file, line)
        index = self._frames.setdefault(frame, len(self.frames))
        if index == len(self.frames):
            self.frames.append(frame)
        return index

    def shapes(self, text: str) -> int:
        return self._shapes.setdefault(text, len(self._shapes))

    def thread(self, name: str = "MainThread", process: str = MAIN_PROCESS) -> int:
        root = self.node(NONE, self.frame(Kind.PROCESS, process))
        return self.node(root, self.frame(Kind.THREAD, name))

    def node(
        self,
        parent: int,
        frame: int,
        line: int = 0,
        *,
        module: int = NONE,
        origin: int = NONE,
        shapes: int = NONE,
        phase: int | None = None,
        folded: int = 0,
    ) -> int:
        """The node with these keys. Its phase is its parent's unless one is given."""
        if phase is None:
            phase = Phase.OTHER if parent == NONE else self._keys[parent][_PHASE]
        key = (parent, frame, line, module, origin, shapes, phase, folded)
        index = self._nodes.setdefault(key, len(self._keys))
        if index == len(self._keys):
            self._keys.append(key)
            for column in self.measures.values():
                column.append(0)
        return index

    def add(self, node: int, **measures: float) -> None:
        for name, value in measures.items():
            self.measures[name][node] += value

    def build(self, run: Run, *, flat: bool = False, **beside: Any) -> Profile:
        """The checked profile. `beside` holds Profile's other fields."""
        keys = np.array(self._keys, np.int32).reshape(len(self), len(KEY_COLUMNS))
        columns: dict[str, Any] = {name: np.full(len(self), np.nan) for name in MEASURE_COLUMNS}
        columns |= {name: np.array(values, np.float64) for name, values in self.measures.items()}
        columns |= {name: keys[:, i].copy() for i, name in enumerate(KEY_COLUMNS)}
        nodes = Nodes(**columns)
        if not flat:
            derived = derive_cumulative(nodes)
            nodes = replace(nodes, **{k: v for k, v in derived.items() if k not in self.measures})
        profile = Profile(run, self.frames, nodes, shapes=list(self._shapes), flat=flat, **beside)
        check(profile)
        return profile


def derive_cumulative(nodes: Nodes) -> dict[str, Any]:
    """The columns that follow from a tree in which no recursion is folded."""
    outermost = nodes.outermost(nodes.frame)
    return {
        "primitive_calls": nodes.calls * outermost,
        "cumulative_ns": nodes.subtree_sums(nodes.self_ns) * outermost,
        "device_cumulative_ns": nodes.subtree_sums(nodes.device_ns) * outermost,
    }
