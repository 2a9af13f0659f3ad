"""The native collector as Python sees it: loading, and connecting it to the interpreter."""

import contextlib
import functools
import gc
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, cast

from hotstep.errors import HotstepError
from hotstep.record import build, costs
from hotstep.record.clocks import Ledger

# NodeRow in native/capture.h: 64-bit integers.
NODE_FIELDS = (
    *("parent", "symbol", "kind", "phase", "line", "detail", "fold", "calls", "nested_calls"),
    *("self", "cumulative", "steady_self", "steady_calls", "graph_nodes"),
)


class Core(Ledger, Protocol):
    """native/core.cpp. Times are in ticks."""

    events: dict[str, Callable[..., None]]
    on_collection: Callable[..., None]
    # Calls a function unrecorded, off the clock and out of dynamo's sight.
    shielded: Callable[..., Any]

    def open(self, listener: object, shortest_call: int, with_inputs: bool, /) -> None: ...
    def close(self) -> None: ...
    def attach_torch(self, half: object, module_type: type, set_eval_frame: object, /) -> None: ...
    def set_cost(self, kind: int, ticks: int, /) -> None: ...
    def switch(self, on: bool, /) -> None: ...
    def leave_thread(self) -> None: ...
    def clear(self) -> None: ...
    def capture(self) -> dict[str, Any]: ...
    def fault(self) -> str: ...
    def fail(self, what: str, /) -> None: ...
    def open_label(self, name: str, /) -> object: ...
    def close_label(self, token: object, /) -> None: ...
    def instances(self, base: type, /) -> list[Any]: ...
    def lend_stack(self, frames: int, /) -> None: ...
    def whereabouts(self) -> object: ...
    def ticks(self) -> int: ...
    def ticks_are_nanoseconds(self) -> bool: ...
    def follow_calls(self, on: bool, /) -> bytes: ...
    def paused_ticks(self) -> int: ...


@functools.cache
def _built_core() -> tuple[ModuleType, Path]:
    return build.load_core(costs.calibrate)


def core() -> tuple[Core, costs.Costs]:
    module, folder = _built_core()
    return cast(Core, module), costs.read(folder)


@functools.cache
def torch_half() -> tuple[ModuleType, costs.Costs]:
    """For the torch that the program has imported."""
    module, folder = build.load_torch_half(functools.partial(costs.calibrate, _built_core()[1]))
    return module, costs.read(folder)


def attach_torch(to: Core, half: ModuleType) -> None:
    torch = sys.modules["torch"]
    to.attach_torch(half.half, torch.nn.Module, torch._C._dynamo.eval_frame.set_eval_frame)


class Hooks:
    """Sends the interpreter's events to the core while it is switched on."""

    def __init__(self, collector: Core) -> None:
        self._core = collector
        self._process = os.getpid()
        self.on = False
        if sys.version_info >= (3, 12):
            self._tool = _claim_tool(collector.events)
        elif sys.getprofile() or threading.getprofile():
            raise HotstepError(
                "another profiler, such as cProfile, holds Python's profile hook; stop it first"
            )

    def switch(self, on: bool) -> None:
        self.on = on
        if on:
            self._listen(True)
        self._core.switch(on)
        if not on:
            self._listen(False)

    def release(self) -> None:
        if os.getpid() != self._process:
            # The core is off since the fork. A switch would take torch's lock, which another thread
            # may have held then, so torch's callback stays, and finds nothing to record.
            self.on = False
            self._listen(False)
            if sys.version_info < (3, 12) and sys.getprofile() is self._core.events["profile"]:
                sys.setprofile(None)
        elif self.on:
            self.switch(False)
        if sys.version_info >= (3, 12):
            sys.monitoring.free_tool_id(self._tool)

    def _listen(self, on: bool) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._core.on_collection)
        if on:
            gc.callbacks.append(self._core.on_collection)
        if sys.version_info >= (3, 12):
            wanted = sum(getattr(sys.monitoring.events, name) for name in self._core.events)
            sys.monitoring.set_events(self._tool, wanted if on else 0)
        elif threading.getprofile() in (None, self._core.events["profile"]):
            threading.setprofile(self._core.events["profile"] if on else None)


if sys.version_info >= (3, 12):

    def _claim_tool(events: dict[str, Callable[..., None]]) -> int:
        # The profilers' own number comes last, to leave it for a cProfile in the program.
        for tool in (4, 3, sys.monitoring.PROFILER_ID):
            if sys.monitoring.get_tool(tool) is None:
                sys.monitoring.use_tool_id(tool, "hotstep")
                for name, callback in events.items():
                    event = getattr(sys.monitoring.events, name)
                    sys.monitoring.register_callback(tool, event, callback)
                return tool
        raise HotstepError("other profilers hold every sys.monitoring tool; stop one of them first")
