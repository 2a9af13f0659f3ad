"""The tree with only the lines of own code left in it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hotstep.model.frames import Frame, Kind
from hotstep.model.nodes import (
    NONE,
    Indices,
    Mask,
    Measures,
    depths,
    levels_of,
    nearest,
    subtree_sums,
)
from hotstep.model.own_code import is_installed
from hotstep.views.analysis.attribution import Attribution, at, holds


class Place(NamedTuple):
    file: str | None
    line: int | None


NOWHERE = Place(None, None)


class OwnLines:
    """One entry for each line in each calling context. A caller's line comes before its callee's.

    Where the source has no line numbers, each callee of a function stands for one line of it.
    """

    def __init__(self, attribution: Attribution) -> None:
        self._attribution, nodes = attribution, attribution.nodes
        # Under a label, a function goes on from line to line.
        above = nodes.of_parent(nodes.nearest(~attribution.profile.is_kind(Kind.LABEL)))
        self.called: Mask = holds(attribution.is_own, above)  # by the line itself
        called = np.flatnonzero(self.called)
        line = attribution.caller_line[called].astype(np.int64)
        keys = attribution.caller[called].astype(np.int64) << 32 | np.where(
            line, line, called | 1 << 31
        )
        _, first, entry = np.unique(keys, return_index=True, return_inverse=True)
        of_called = np.full(len(nodes), NONE, np.int32)
        of_called[called] = entry
        self.of_node: Indices = at(of_called, nodes.nearest(self.called))  # the innermost
        self.function: Indices = attribution.caller[called[first]]  # the node that the line is in
        self.number: Indices = attribution.caller_line[called[first]]  # 0 if unknown
        self.parent: Indices = self.of_node[self.function]
        self._levels = levels_of(depths(self.parent))

    def __len__(self) -> int:
        return len(self.parent)

    def frame(self, entry: int) -> Frame:
        return self._attribution.profile.frame_of(int(self.function[entry]))

    def place(self, entry: int) -> Place:
        frame = self.frame(entry)
        return Place(frame.file, int(self.number[entry]) or frame.line or None)

    def sum(self, values: Measures) -> Measures:
        """Each line's total of a measure of nodes, without the lines of own code that it calls."""
        return np.bincount(self.of_node + 1, values, len(self) + 1)[1:].astype(np.float64)

    def with_callees(self, values: Measures) -> Measures:
        return subtree_sums(self.parent, self._levels, self.sum(values))

    def nearest(self, wanted: Mask) -> Indices:
        """For each line, itself or the closest line above it that is wanted."""
        return nearest(self.parent, self._levels, wanted)

    def largest(self, values: Measures) -> tuple[Place, float]:
        """The place with most of a measure of nodes. A function's own time is on its `def`."""
        attribution = self._attribution
        itself = attribution.is_own & (values > 0)
        totals = self._by_place(self.sum(values * ~itself))
        for node in np.flatnonzero(itself).tolist():
            frame = attribution.profile.frame_of(node)
            place = Place(frame.file, frame.line or None)
            totals[place] = totals.get(place, 0) + values[node]
        return max(totals.items(), key=lambda item: item[1], default=(NOWHERE, 0.0))

    def forward(self, values: Measures) -> Measures:
        """A measure of nodes, with backward's part moved to the operators that it is for."""
        origin = self._attribution.forward_node
        known = origin != NONE
        return np.bincount(origin[known], values[known], len(values)).astype(np.float64)

    def of_user(self, values: Measures, *, forward: bool = True) -> Place:
        """As `largest`, but outside installed packages: where a setting can be changed."""
        return self._best(self.forward(values) if forward else values, [self._is_users])

    def call_of_model(self, values: Measures) -> Place:
        """The user's line that calls the modules with most of a measure."""
        outside = self._attribution.module_node[self.function] == NONE
        return self._best(self.forward(values), [self._is_users & outside, self._is_users])

    @cached_property
    def _is_users(self) -> Mask:
        profile = self._attribution.profile
        installed = {file: is_installed(file) for file in {frame.file for frame in profile.frames}}
        is_users = np.array([not installed[frame.file] for frame in profile.frames], bool)
        return np.asarray(is_users[profile.nodes.frame[self.function]])

    def _best(self, values: Measures, choices: list[Mask]) -> Place:
        """Among the first choice of lines that has any of the measure beneath it."""
        sums = self.sum(values)
        for wanted in choices:
            held = np.bincount(self.nearest(wanted) + 1, sums, len(self) + 1)[1:]
            if totals := self._by_place(held.astype(np.float64)):
                return max(totals, key=lambda place: totals[place])
        return self.largest(values)[0]

    def _by_place(self, sums: Measures) -> dict[Place, float]:
        totals: dict[Place, float] = {}
        for entry in np.flatnonzero(sums > 0).tolist():
            place = self.place(entry)
            totals[place] = totals.get(place, 0) + sums[entry]
        return totals
