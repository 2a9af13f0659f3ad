"""Plays the fallback's events and a window's operators into a tree, in order of time."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from hotstep.formats.trace.backward import link_backward
from hotstep.model import torch_names
from hotstep.model.frames import OPERATOR_KINDS, Kind
from hotstep.model.nodes import Indices
from hotstep.record.spool.journal import Records
from hotstep.record.spool.records import EventWindow, Symbol
from hotstep.record.writer.capture import Capture
from hotstep.record.writer.device.window import Window, read_window
from hotstep.record.writer.replay.step_accounts import StepAccounts
from hotstep.record.writer.replay.thread_state import ThreadState
from hotstep.record.writer.replay.tree import Tree

_MAKERS_KEPT = 200_000


class _Call(NamedTuple):
    start: int
    end: int
    number: int  # in the window
    thread: ThreadState
    kind: int
    symbol: int
    shapes: str | None
    origin: int  # a call of this window
    sequence: int
    records: bool
    made_node: bool


class Replay:
    def __init__(self) -> None:
        self.tree = Tree()
        self._accounts = StepAccounts(self.tree)
        self._autograd: list[ThreadState] = []
        self._helping: tuple[ThreadState | None, int] = None, 0  # one of those, and until when
        self._makers: dict[int, int] = {}  # for a forward pass in an earlier window
        self._records: dict[int, bytes] = {}
        self._windows = self._now = 0

    def play(self, saved: EventWindow) -> tuple[Window, Indices] | None:
        """If Kineto saw anything, returns that, with the node of each of its calls or -1."""
        if saved.number != self._windows:
            return None  # the earlier ones died with the writer
        if not self._windows:
            self.thread = ThreadState(self.tree, self._accounts, saved.thread_name)
        self._windows += 1
        self._records |= saved.records
        window = saved.trace and read_window(saved.trace)
        placed = [-1] * len(window.calls) if window else []
        calls = self._calls_of(window, saved) if window else iter(())
        call, thread, actions = next(calls, None), self.thread, self._actions()
        for real, self._now, action, arguments in saved.events:
            behind = real - self._now
            while call and call.start <= real:
                self._start(call, behind, placed)
                call = next(calls, None)
            for other in self._autograd:
                other.end_operators(real, 0)
            if thread.stack[-1].ends is not None:
                thread.end_operators(real, behind)
            if action != "restart":
                thread.add_time(self._now)
            actions[action](*arguments)
        for sequence in list(islice(self._makers, max(0, len(self._makers) - _MAKERS_KEPT))):
            del self._makers[sequence]
        return (window, np.array(placed, np.int32)) if window else None

    def capture(self) -> Capture | None:
        if not self._windows:
            return None
        tree, accounts, thread, nodes = self.tree, self._accounts, self.thread, self.tree.rows()
        for node, time in thread.open_time():
            nodes["cumulative"][node.id] += time
        stack = [thread.stack[0].base.id, *(entry.own.id for entry in thread.stack if entry.own)]
        return Capture(
            nodes,
            tree.symbols,
            list(tree.inputs),
            accounts.kept,
            accounts.steady_steps,
            thread.deepest,
            [stack],
            Records(self._records.values()),
            self._now,
            tree.dropped_inputs,
        )

    def _actions(self) -> dict[str, Callable[..., Any]]:
        owners = self.thread, self._accounts
        actions = {name: getattr(owner, name) for owner in owners for name in vars(type(owner))}
        return actions | {"forget_tree": self._forget_tree}

    def _forget_tree(self) -> None:
        self._accounts.forget_tree()
        self.thread.deepest = []

    def _start(self, call: _Call, behind: int, placed: list[int]) -> None:
        thread = self._thread_of(call, behind)
        behind *= thread is self.thread
        thread.end_operators(call.start, behind)
        top = thread.stack[-1]
        if (
            call.kind == Kind.RUNTIME
            or top.is_opaque
            or (top.node.kind == Kind.THREAD and thread is self.thread)
        ):
            placed[call.number] = -1 if top.node.kind == Kind.THREAD else top.node.id
            return
        thread.add_time(call.start - behind)
        detail = -1
        if call.kind == Kind.BACKWARD:
            detail = call.thread.last_origin = self._origin_of(call, placed)
        elif call.shapes is not None:
            detail = self.tree.inputs_of(call.shapes)
        node = thread.operator(call.symbol, call.kind, detail, call.end)
        node.graph_nodes += call.made_node
        placed[call.number] = node.id
        if call.records and call.thread is self.thread:
            self._makers[call.sequence] = node.id

    def _thread_of(self, call: _Call, behind: int) -> ThreadState:
        """What autograd's thread runs goes inside the call that waits for it, as on a CPU."""
        helper, until = self._helping
        if call.thread is helper and call.start < until:
            return self.thread
        if call.kind == Kind.BACKWARD and call.thread is not self.thread:
            self.thread.end_operators(call.start, behind)
            waiting = self.tree.symbols[self.thread.stack[-1].node.symbol]
            if waiting.kind == Kind.BUILTIN and torch_names.RUN_BACKWARD in waiting.name:
                self._helping = call.thread, call.end
                return self.thread
        return call.thread

    def _origin_of(self, call: _Call, placed: list[int]) -> int:
        # AccumulateGrad has no number. It runs as soon as its gradient is complete.
        if self.tree.symbols[call.symbol].name.endswith(torch_names.ACCUMULATE_GRAD):
            return call.thread.last_origin
        maker = placed[call.origin] if call.origin >= 0 else self._makers.get(call.sequence, -1)
        return maker if maker >= 0 and self.tree.nodes[maker].kind in OPERATOR_KINDS else -1

    def _calls_of(self, window: Window, saved: EventWindow) -> Iterator[_Call]:
        # Kineto's clock is the calendar's, which it takes to run evenly through the window.
        (first, first_ns), (last, last_ns) = saved.opened_at, saved.closed_at
        rate = (last - first) / max(1, last_ns - first_ns)

        def to_real(times: Any) -> Any:
            return first + ((times - first_ns) * rate).astype(np.int64)

        events, calls = window.events, window.calls
        graph = link_backward(events, calls)
        is_operator = calls.is_kind(*OPERATOR_KINDS)
        own = window.on_thread(saved.trace.thread if saved.trace else 0)
        others = np.unique(calls.thread[is_operator & ~own]).tolist()
        while len(self._autograd) < len(others):
            self._autograd.append(ThreadState(self.tree, self._accounts, "autograd"))
        threads = dict(zip(others, self._autograd, strict=False))
        threads |= dict.fromkeys(np.unique(calls.thread[own]).tolist(), self.thread)
        wanted = (is_operator | calls.is_kind(Kind.RUNTIME)) & np.isin(calls.thread, list(threads))
        chosen = np.flatnonzero(wanted)
        chosen = chosen[np.argsort(calls.start[chosen], kind="stable")]
        number = self.tree.symbols.number
        symbols = [
            number(Symbol(frame.kind, frame.name)) if frame.kind in OPERATOR_KINDS else -1
            for frame in calls.frames
        ]
        shapes = [*events.shape_texts, None]
        return map(
            _Call,
            to_real(window.start[chosen]).tolist(),
            to_real(window.end[chosen]).tolist(),
            chosen.tolist(),
            [threads[each] for each in calls.thread[chosen].tolist()],
            calls.kind[chosen].tolist(),
            np.array(symbols)[calls.frame[chosen]].tolist(),
            [shapes[index] for index in calls.of_events(events.shapes)[chosen].tolist()],
            graph.origin[chosen].tolist(),
            calls.of_events(events.sequence)[chosen].tolist(),
            graph.records[chosen].tolist(),
            graph.made_node[chosen].tolist(),
        )
