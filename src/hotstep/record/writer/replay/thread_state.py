"""One thread's stack of open calls, while a window is played into the tree."""

from collections import Counter

from hotstep.model.frames import FUNCTION_KINDS, Kind
from hotstep.record.spool.records import Symbol
from hotstep.record.writer.replay.step_accounts import StepAccounts
from hotstep.record.writer.replay.tree import Node, Tree

_OPEN_LABEL_LIMIT = 64


class _Label:
    def __init__(self, number: int, symbol: int, started: int) -> None:
        self.number, self.symbol, self.started = number, symbol, started
        self.node: Node
        self.suspended_at = 0


class Entry:
    __slots__ = (
        "base",
        "depth",
        "ends",
        "frame",
        "is_opaque",
        "labels",
        "line",
        "node",
        "own",
        "started",
    )

    def __init__(self, node: Node, own: Node | None, line: int, started: int, depth: int) -> None:
        self.node = self.base = node  # takes the time and the callees; `base` if it has no labels
        self.own = own  # counts the call
        self.line, self.started, self.depth = line, started, depth
        self.ends: int | None = None  # of an operator, on the real clock
        self.is_opaque, self.frame = False, 0
        self.labels: tuple[_Label, ...] = ()


class ThreadState:
    """Each method acts at the time of the last event. The fallback's events name them."""

    def __init__(self, tree: Tree, accounts: StepAccounts, name: str) -> None:
        self._tree, self._accounts = tree, accounts
        root = tree.thread(name)
        self.stack = [Entry(root, None, 0, 0, 0)]
        self.now, self.last_origin = 0, -1
        self.deepest: list[int] = []
        self._frames: list[int] = []
        self._running: Counter[int] = Counter()
        self._suspended: dict[int, tuple[_Label, ...]] = {}  # by their frame
        self._number = tree.symbols.number

    def add_time(self, until: int) -> None:
        if until > self.now:
            node = self.stack[-1].node
            node.self += until - self.now
            self._accounts.touched.add(node)
            self.now = until

    def line(self, line: int) -> None:
        if self.stack[-1].ends is None:
            self.stack[-1].line = line

    def advance(self) -> None:
        """Only brings the thread up to the event's time."""

    def function(
        self, function: Symbol, line: int, counted: bool, module: int | None, frame: int
    ) -> None:
        above, symbol = self.stack[-1].node, self._number(function)
        if module is not None:
            above = self._tree.child(above, (symbol, Kind.MODULE, line, module))
            self._count(above, counted)
        self._push(self._tree.child(above, (symbol, Kind.PYTHON, line, -1)), 0, counted)
        self._resume(frame)
        self.stack[-1].depth += 1
        self._frames[self.stack[-1].depth - 1 :] = [symbol]
        if len(self._frames) > len(self.deepest):
            self.deepest = self._frames.copy()

    def builtin(self, symbol: Symbol, line: int, counted: bool = True) -> None:
        node = self._tree.child(self.stack[-1].node, (self._number(symbol), symbol.kind, line, -1))
        self._push(node, line, counted)

    def opaque(self, symbol: Symbol, line: int, counted: bool) -> None:
        """A call that stands as one node for all that it calls."""
        self.builtin(symbol, line, counted)
        self.stack[-1].is_opaque = True

    def unseen(self, is_opaque: bool, frame: int) -> None:
        top = self.stack[-1]
        self.stack.append(Entry(top.node, None, top.line, self.now, top.depth))
        self.stack[-1].is_opaque = is_opaque
        self._resume(frame)

    def operator(self, symbol: int, kind: int, detail: int, ends: int) -> Node:
        top = self.stack[-1]
        node = self._tree.child(top.node, (symbol, kind, top.line, detail))
        self._push(node, top.line, True)
        self.stack[-1].ends = ends
        return node

    def end_operators(self, until: int, behind: int) -> None:
        """Those that have ended by `until` on the real clock, which this one is `behind`."""
        while (ends := self.stack[-1].ends) is not None and ends <= until:
            self.add_time(ends - behind)
            self._pop()

    def leave(self, suspends: bool = False) -> None:
        while self.stack[-1].ends is not None:  # the two clocks differ by a little
            self._pop()
        top = self.stack[-1]
        if suspends and top.labels and top.frame:
            for label in top.labels:
                label.suspended_at = self.now
            self._suspended[top.frame], top.labels = top.labels, ()
        if len(self.stack) > 1:
            self._pop()

    def suspend(self) -> None:
        self.leave(suspends=True)

    def suspend_stack(self) -> None:
        while len(self.stack) > 1:
            self.suspend()

    def restart(self, now: int) -> None:
        """Ends all that is open, and passes over the time until `now`."""
        groups = [*self._suspended.values(), *(entry.labels for entry in self.stack)]
        for label in [label for labels in groups for label in labels][::-1]:
            self.close_label(label.number)
        self.suspend_stack()
        self.now = max(self.now, now)

    def open_label(self, symbol: Symbol, number: int, line: int) -> None:
        """A label belongs to a call, and passes to the caller if that call returns first."""
        holder = self.stack[-1]
        if len(holder.labels) == _OPEN_LABEL_LIMIT:
            self.close_label(holder.labels[0].number)
        self._set_labels(
            holder, (*holder.labels, _Label(number, self._number(symbol), self.now)), line
        )

    def close_label(self, number: int) -> None:
        for entry in reversed(self.stack):
            for label in entry.labels:
                if label.number == number:
                    self._count(label.node, True)
                    self._log(label.node, label.started)
                    others = tuple(other for other in entry.labels if other is not label)
                    return self._set_labels(entry, others, entry.line)
        for frame, labels in self._suspended.items():
            for label in labels:
                if label.number == number:
                    self._count(label.node, True)
                    label.node.cumulative += self.now - label.suspended_at
                    self._suspended[frame] = tuple(other for other in labels if other is not label)
                    return None

    def open_time(self) -> list[tuple[Node, int]]:
        """The cumulative time that open calls have so far."""
        outermost = {entry.own.symbol: entry for entry in reversed(self.stack) if entry.own}
        return [(entry.own, self.now - entry.started) for entry in outermost.values() if entry.own]

    def _resume(self, frame: int) -> None:
        top = self.stack[-1]
        top.frame = frame
        if self._suspended and (labels := self._suspended.pop(frame, None)):
            for label in labels:
                label.node.cumulative += self.now - label.suspended_at
            self._set_labels(top, labels, labels[0].node.line)

    def _set_labels(self, entry: Entry, labels: tuple[_Label, ...], line: int) -> None:
        entry.node, earlier, entry.labels = entry.base, entry.labels, labels
        for label in labels:
            if label not in earlier or label.node.above is not entry.node:
                label.node = self._tree.child(entry.node, (label.symbol, Kind.LABEL, line, -1))
            entry.node = label.node

    def _count(self, node: Node, counted: bool) -> None:
        node.calls += counted
        self._accounts.touched.add(node)

    def _push(self, own: Node, line: int, counted: bool) -> None:
        self._count(own, counted)
        if self._running[own.symbol] and own.kind in FUNCTION_KINDS:
            own.nested_calls += counted
        self._running[own.symbol] += 1
        self.stack.append(Entry(own.runner, own, line, self.now, self.stack[-1].depth))

    def _pop(self) -> None:
        entry = self.stack.pop()
        if own := entry.own:
            self._running[own.symbol] -= 1
            if not self._running[own.symbol]:
                own.cumulative += self.now - entry.started
            self._log(own, entry.started)
        if entry.labels:
            caller = self.stack[-1]
            self._set_labels(caller, caller.labels + entry.labels, entry.base.line)

    def _log(self, node: Node, started: int) -> None:
        if self.now - started >= self._accounts.shortest_call:
            self._accounts.log_call((node.id, started, self.now - started))
