"""Hears of CUDA graphs. What is captured does not run, and a replay runs it with no Python."""

import weakref
from collections.abc import Callable
from typing import Any

from hotstep.record.patches import Target, intercept
from hotstep.record.probes.device.clock import DeviceClock
from hotstep.record.probes.probe import ProbeContext
from hotstep.record.steps.finder import Captured


class GraphWatch:
    """`capture_begins` and `capture_ended` are called with the program's clock stopped."""

    def __init__(
        self,
        context: ProbeContext,
        clock: DeviceClock,
        capture_begins: Callable[[], object] = int,
        capture_ended: Callable[[], object] = int,
    ) -> None:
        self._steps, self._clock = context.steps, clock
        self._capture_begins, self._capture_ended = capture_begins, capture_ended
        self._unrecorded = context.unrecorded
        self._captured: weakref.WeakKeyDictionary[Any, Captured] = weakref.WeakKeyDictionary()
        self._patches = [
            intercept(Target.BEGIN_CAPTURE, self._begin),
            intercept(Target.END_CAPTURE, self._end),
            intercept(Target.REPLAY_GRAPH, self._replay),
        ]

    def remove(self) -> None:
        for patch in self._patches:
            patch.undo()

    def _begin(
        self, begin: Callable[..., Any], graph: Any, *arguments: Any, **keywords: Any
    ) -> Any:
        self._unrecorded(self._capture_begins)
        result = begin(graph, *arguments, **keywords)
        self._unrecorded(self._began)
        return result

    def _end(self, end: Callable[..., Any], graph: Any) -> Any:
        try:
            return end(graph)
        finally:
            self._unrecorded(self._ended, graph)

    def _replay(self, replay: Callable[..., Any], graph: Any) -> Any:
        result = replay(graph)
        self._unrecorded(self._replayed, graph)
        return result

    def _began(self) -> None:
        self._clock.captures += 1
        self._steps.capture_begins()

    def _ended(self, graph: Any) -> None:
        self._clock.captures = max(self._clock.captures - 1, 0)
        self._captured[graph] = self._steps.capture_ended()
        self._capture_ended()

    def _replayed(self, graph: Any) -> None:
        self._steps.graph_replayed(self._captured.get(graph, Captured({}, [], False)))
