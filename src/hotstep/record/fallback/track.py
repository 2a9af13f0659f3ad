"""One thread's stack of open calls, while a window is played into the tree."""

from collections import Counter

from hotstep.model.frames import Kind, Phase
from hotstep.record.fallback.ledger import Ledger
from hotstep.record.fallback.tree import Node, Tree

_OPEN_LABEL_LIMIT = 64


class _Label:
    def __init__(self, number: int, symbol: int, started: int) -> None:
        self.number, self.symbol, self.started = number, symbol, started
        self.node: Node


class Entry:
    __slots__ = ("base", "depth", "ends", "labels", "line", "mutes", "node", "own", "started")

    def __init__(self, node: Node, own: Node | None, line: int, started: int, depth: int) -> None:
        self.node = self.base = node  # takes the time and the callees; `base` if it has no labels
        self.own = own  # counts the call
        self.line, self.started, self.depth = line, started, depth
        self.ends: int | None = None  # of an operator, on the real clock
        self.mutes = False
        self.labels: tuple[_Label, ...] = ()


class Track:
    """Each method acts at the time last charged."""

    def __init__(self, tree: Tree, ledger: Ledger, name: str) -> None:
        self._tree, self._ledger = tree, ledger
        root = tree.thread(name)
        self.stack = [Entry(root, None, 0, 0, 0)]
        self.now, self.last_origin = 0, -1
        self.deepest: list[int] = []
        self._frames: list[int] = []
        self._running: Counter[int] = Counter()

    def charge(self, until: int) -> None:
        if until > self.now:
            node = self.stack[-1].node
            node.self += until - self.now
            self._ledger.touched.add(node)
            self.now = until

    def line(self, line: int) -> None:
        if self.stack[-1].ends is None:
            self.stack[-1].line = line

    def function(
        self, symbol: int, line: int, counted: bool, phase: int | None, module: int | None
    ) -> None:
        above = self.stack[-1].node
        if module is not None:
            above = self._tree.child(above, (symbol, Kind.MODULE, line, module), Phase.FORWARD)
            self._count(above, counted)
        self._push(self._tree.child(above, (symbol, Kind.PYTHON, line, -1), phase), 0, counted)
        self.stack[-1].depth += 1
        self._frames[self.stack[-1].depth - 1 :] = [symbol]
        if len(self._frames) > len(self.deepest):
            self.deepest = self._frames.copy()

    def builtin(self, symbol: int, line: int) -> None:
        node = self._tree.child(self.stack[-1].node, (symbol, Kind.BUILTIN, line, -1))
        self._push(node, line, True)

    def whole(self, symbol: int, kind: Kind, line: int, counted: bool) -> None:
        """A call that stands as one node for all that it calls."""
        self._push(self._tree.child(self.stack[-1].node, (symbol, kind, line, -1)), line, counted)
        self.stack[-1].mutes = True

    def unseen(self, mutes: bool) -> None:
        top = self.stack[-1]
        self.stack.append(Entry(top.node, None, top.line, self.now, top.depth))
        self.stack[-1].mutes = mutes

    def operator(self, symbol: int, kind: int, detail: int, ends: int) -> Node:
        top = self.stack[-1]
        phase = Phase.BACKWARD if kind == Kind.BACKWARD else None
        node = self._tree.child(top.node, (symbol, kind, top.line, detail), phase)
        self._push(node, top.line, True)
        self.stack[-1].ends = ends
        return node

    def end_operators(self, until: int, behind: int) -> None:
        """Those that have ended by `until` on the real clock, which this one is `behind`."""
        while (ends := self.stack[-1].ends) is not None and ends <= until:
            self.charge(ends - behind)
            self._pop()

    def leave(self) -> None:
        while self.stack[-1].ends is not None:  # the two clocks differ by a little
            self._pop()
        self._pop()

    def restart(self, now: int) -> None:
        """Ends all that is open, and passes over the time until `now`."""
        for label in [label for entry in self.stack for label in entry.labels][::-1]:
            self.close_label(label.number)
        while len(self.stack) > 1:
            self._pop()
        self.now = max(self.now, now)

    def open_label(self, symbol: int, number: int, line: int) -> None:
        """A label belongs to a call, and passes to the caller if that call returns first."""
        holder = self.stack[-1]
        if len(holder.labels) == _OPEN_LABEL_LIMIT:
            self.close_label(holder.labels[0].number)
        self._hang(holder, (*holder.labels, _Label(number, symbol, self.now)), line)

    def close_label(self, number: int) -> None:
        for entry in reversed(self.stack):
            for label in entry.labels:
                if label.number == number:
                    self._count(label.node, True)
                    self._log(label.node, label.started)
                    others = tuple(other for other in entry.labels if other is not label)
                    return self._hang(entry, others, entry.line)

    def calls_around_operator(self) -> int | None:
        """The depth of the stack below the outermost operator that is still open, if one is."""
        return next((at for at, entry in enumerate(self.stack) if entry.ends is not None), None)

    def open_time(self) -> list[tuple[Node, int]]:
        """The cumulative time that open calls have so far."""
        outermost = {entry.own.symbol: entry for entry in reversed(self.stack) if entry.own}
        return [(entry.own, self.now - entry.started) for entry in outermost.values() if entry.own]

    def _hang(self, entry: Entry, labels: tuple[_Label, ...], line: int) -> None:
        entry.node, earlier, entry.labels = entry.base, entry.labels, labels
        for label in labels:
            if label not in earlier or label.node.above is not entry.node:
                label.node = self._tree.child(entry.node, (label.symbol, Kind.LABEL, line, -1))
            entry.node = label.node

    def _count(self, node: Node, counted: bool) -> None:
        node.calls += counted
        self._ledger.touched.add(node)

    def _push(self, own: Node, line: int, counted: bool) -> None:
        self._count(own, counted)
        if self._running[own.symbol]:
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
            self._hang(caller, caller.labels + entry.labels, entry.base.line)

    def _log(self, node: Node, started: int) -> None:
        if self.now - started >= self._ledger.shortest_call:
            self._ledger.log_call((node.id, started, self.now - started))
