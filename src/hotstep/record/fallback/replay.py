"""Plays the hook's diary and a window's operators into the tree, in order of time."""

import threading
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from hotstep.model.frames import OPERATOR_KINDS, Kind
from hotstep.record.collector import NODE_FIELDS
from hotstep.record.fallback.ledger import Ledger
from hotstep.record.fallback.track import Track
from hotstep.record.fallback.tree import Tree

if TYPE_CHECKING:
    from hotstep.record.device.window import Window

# When it happened on the real clock and on the program's, and a method of the track or the ledger
# with its arguments.
Line = tuple[int, int, Callable[..., object], tuple[Any, ...]]

_MAKERS_KEPT = 200_000
_CUMULATIVE = NODE_FIELDS.index("cumulative")


class _Call(NamedTuple):
    start: int
    end: int
    number: int  # in the window
    track: Track
    kind: int
    symbol: int
    shapes: str | None
    origin: int  # a call of this window
    sequence: int
    records: bool
    made_node: bool


class Replay:
    def __init__(self, shortest_call: int) -> None:
        self.tree, self.ledger = Tree(), Ledger(shortest_call)
        self.track = Track(self.tree, self.ledger, threading.current_thread().name)
        self._autograd: list[Track] = []
        self._makers: dict[int, int] = {}  # for a forward pass in an earlier window
        self.lock = threading.RLock()

    def play(
        self, diary: list[Line], window: "Window | None", to_real: Callable[[Any], Any]
    ) -> list[int]:
        """The node of each of the window's calls, or -1. `to_real` converts Kineto's times."""
        with self.lock:
            placed = [-1] * len(window.calls) if window else []
            calls = self._calls_of(window, to_real) if window else iter(())
            call, track = next(calls, None), self.track
            for real, net, act, arguments in diary:
                while call and call.start <= real:
                    self._start(call, real - net, placed)
                    call = next(calls, None)
                for other in self._autograd:
                    other.end_operators(real, 0)
                if track.stack[-1].ends is not None:
                    track.end_operators(real, real - net)
                if act != track.restart:
                    track.charge(net)
                act(*arguments)
            for sequence in list(islice(self._makers, max(0, len(self._makers) - _MAKERS_KEPT))):
                del self._makers[sequence]
            return placed

    def clear(self) -> None:
        self.ledger.clear(self.tree.nodes)
        self.track.deepest = []

    def capture(self) -> dict[str, Any]:
        with self.lock:
            rows = self.tree.rows()
            for node, time in self.track.open_time():
                rows[node.id * len(NODE_FIELDS) + _CUMULATIVE] += time
            return {
                "nodes": rows.tobytes(),
                "symbols": list(self.tree.symbols),
                "inputs": list(self.tree.inputs),
                "kept": [(slot, *step) for slot, step in self.ledger.kept.items()],
                "deepest": list(self.track.deepest),
                "dropped_inputs": self.tree.dropped_inputs,
            }

    def _start(self, call: _Call, behind: int, placed: list[int]) -> None:
        track = call.track
        behind *= track is self.track
        track.end_operators(call.start, behind)
        top = track.stack[-1]
        if (
            call.kind == Kind.RUNTIME
            or top.mutes
            or (top.node.kind == Kind.THREAD and track is self.track)
        ):
            placed[call.number] = -1 if top.node.kind == Kind.THREAD else top.node.id
            return
        track.charge(call.start - behind)
        detail = -1
        if call.kind == Kind.BACKWARD:
            detail = track.last_origin = self._origin_of(call, placed)
        elif call.shapes is not None:
            detail = self.tree.inputs_of(call.shapes)
        node = track.operator(call.symbol, call.kind, detail, call.end)
        node.graph_nodes += call.made_node
        placed[call.number] = node.id
        if call.records and track is self.track:
            self._makers[call.sequence] = node.id

    def _origin_of(self, call: _Call, placed: list[int]) -> int:
        # AccumulateGrad has no number. It runs as soon as its gradient is complete.
        if self.tree.symbols[call.symbol].name.endswith("::AccumulateGrad"):
            return call.track.last_origin
        maker = placed[call.origin] if call.origin >= 0 else self._makers.get(call.sequence, -1)
        return maker if maker >= 0 and self.tree.nodes[maker].kind in OPERATOR_KINDS else -1

    def _calls_of(self, window: "Window", to_real: Callable[[Any], Any]) -> Iterator[_Call]:
        import numpy as np

        from hotstep.formats.trace.backward import link_backward

        events, calls = window.events, window.calls
        graph = link_backward(events, calls)
        is_operator = calls.is_kind(*OPERATOR_KINDS)
        own = window.on_thread(threading.get_native_id())
        others = np.unique(calls.thread[is_operator & ~own]).tolist()
        while len(self._autograd) < len(others):
            self._autograd.append(Track(self.tree, self.ledger, "autograd"))
        tracks = dict(zip(others, self._autograd, strict=False))
        tracks |= dict.fromkeys(np.unique(calls.thread[own]).tolist(), self.track)
        wanted = (is_operator | calls.is_kind(Kind.RUNTIME)) & np.isin(calls.thread, list(tracks))
        chosen = np.flatnonzero(wanted)
        chosen = chosen[np.argsort(calls.start[chosen], kind="stable")]
        symbols = [
            self.tree.symbols.named(frame.kind, frame.name) if frame.kind in OPERATOR_KINDS else -1
            for frame in calls.frames
        ]
        shapes = [*events.shape_texts, None]
        return map(
            _Call,
            to_real(window.start[chosen]).tolist(),
            to_real(window.end[chosen]).tolist(),
            chosen.tolist(),
            [tracks[thread] for thread in calls.thread[chosen].tolist()],
            calls.kind[chosen].tolist(),
            np.array(symbols)[calls.frame[chosen]].tolist(),
            [shapes[index] for index in calls.of_events(events.shapes)[chosen].tolist()],
            graph.origin[chosen].tolist(),
            calls.of_events(events.sequence)[chosen].tolist(),
            graph.records[chosen].tolist(),
            graph.made_node[chosen].tolist(),
        )
