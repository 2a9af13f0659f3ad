"""Divides the tree's running totals among steps, as native/ledger.h does."""

from array import array
from itertools import chain

from hotstep.record.fallback.tree import Node

_TIMELINE_LIMIT = 8192

_Call = tuple[int, int, int]  # node, start and duration


class Ledger:
    def __init__(self, shortest_call: int) -> None:
        self.shortest_call = self._finest = shortest_call
        self.touched: set[Node] = set()
        self.kept: dict[int, tuple[bytes, bytes, int]] = {}
        self._seen: dict[Node, tuple[int, int]] = {}
        self._step: dict[Node, tuple[int, int]] = {}
        self._calls: list[_Call] = []
        self._stretch_calls: list[_Call] = []

    def log_call(self, call: _Call) -> None:
        """A full timeline keeps its longer calls."""
        self._stretch_calls.append(call)
        while len(self._calls) + len(self._stretch_calls) > _TIMELINE_LIMIT:
            self.shortest_call *= 2
            for calls in (self._calls, self._stretch_calls):
                calls[:] = [logged for logged in calls if logged[2] >= self.shortest_call]

    def cut(self, in_step: bool) -> None:
        for node in self.touched:
            if in_step:
                (time, calls), (seen, counted) = (
                    self._step.get(node, (0, 0)),
                    self._seen.get(node, (0, 0)),
                )
                self._step[node] = time + node.self - seen, calls + node.calls - counted
            self._seen[node] = node.self, node.calls
        self.touched.clear()
        if in_step:
            self._calls += self._stretch_calls
        self._stretch_calls = []
        if not self._calls:
            self.shortest_call = self._finest

    def keep_step(self, slot: int, with_calls: bool, now: int) -> None:
        times = ((node.id, time) for node, (time, _) in self._step.items() if time)
        calls = ((node, start - now, length) for node, start, length in self._calls * with_calls)
        packed_times, packed_calls = (array("q", chain(*rows)).tobytes() for rows in (times, calls))
        self.kept[slot] = packed_times, packed_calls, self.shortest_call

    def end_step(self, steady: bool) -> None:
        for node, (time, calls) in self._step.items() if steady else ():
            node.steady_self += time
            node.steady_calls += calls
        self._step, self._calls, self._stretch_calls = {}, [], []
        self.shortest_call = self._finest

    def forget_steps(self) -> None:
        for node in self._seen:
            node.steady_self = node.steady_calls = 0
        self.kept.clear()

    def clear(self, nodes: list[Node]) -> None:
        self.forget_steps()
        self._seen, self._step = {}, {}
        for node in nodes:
            node.self = node.calls = node.nested_calls = node.cumulative = node.graph_nodes = 0
