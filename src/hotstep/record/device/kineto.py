"""Opens and closes PyTorch's profiler, and gives it up when the program wants it.

This goes below torch.profiler, which raises a flag that makes compiled code run further operators.
"""

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from hotstep.record.device import accelerator
from hotstep.record.real_time import time

if TYPE_CHECKING:
    from hotstep.record.device.window import Window

# Every way in which torch's Python starts a profiler: its module, and the name called there.
_ENTRANCES = (
    ("torch.autograd.profiler", "_prepare_profiler"),
    ("torch.autograd.profiler", "_enable_profiler"),
    ("torch.autograd.profiler_legacy", "_enable_profiler_legacy"),
)
_LOG_LEVEL, _SILENT = "KINETO_LOG_LEVEL", "6"

_open: "weakref.WeakSet[Kineto]" = weakref.WeakSet()


class Kineto:
    """A process has one Kineto, and a window must be closed by the thread that opened it.

    `make_way` is called just before the program starts a profiler, on the thread that starts it.
    """

    _inherited_window = False  # the parent's, in a forked child that may want one of its own

    def __init__(
        self, instances: Callable[[type], list[Any]], make_way: Callable[[], None]
    ) -> None:
        self._torch, self._instances, self._make_way = sys.modules["torch"], instances, make_way
        self.is_open = self.with_device = self.program_profiles = False
        self._has_looked = self._left_state = self._left_callback = False
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._lock = threading.RLock()
        self._replaced: list[tuple[Any, str, Any, Any]] = []
        for module_name, name in _ENTRANCES:
            if original := getattr(module := sys.modules.get(module_name), name, None):
                announcing = functools.partial(self._program_starts, original)
                self._replaced.append((module, name, original, announcing))
                setattr(module, name, announcing)

    @property
    def is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def can_switch(self) -> bool:
        """Autograd restores the profiler's state after each task, which would undo a switch."""
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_name != "_engine_run_backward":
            frame = frame.f_back
        in_backward = frame is not None or self._torch._C._current_graph_task_id() != -1
        return self.is_own_thread and not in_backward and not accelerator.is_capturing()

    def open(self, with_device: bool, with_shapes: bool = False) -> bool:
        """False if the program has a profiler of its own.

        No operator of the last window may still be running: Kineto would write its end into memory
        that it has freed. Labels are left out for the same reason, as they can stay open for long.
        """
        with self._lock:
            if Kineto._inherited_window and self._torch.autograd._profiler_enabled():
                Kineto._inherited_window = False
                self._torch.autograd._disable_profiler()
            self.program_profiles = self.program_profiles or self._finds_profiler()
            if self.program_profiles:
                return False
            scope = self._torch._C._profiler.RecordScope
            scopes = {scope.FUNCTION, scope.BACKWARD_FUNCTION, scope.TORCHSCRIPT_FUNCTION}
            settings = self._settings(with_device, with_shapes)
            with _quietly():
                self._torch.autograd._prepare_profiler(*settings)
            self._torch.autograd._enable_profiler(*settings, scopes)
            self.is_open, self.with_device = True, with_device
            _open.add(self)
            return True

    def close(self, waits_for_device: bool) -> "Window | None":
        """None if nothing ran."""
        with self._lock:
            if not self.is_open:
                return None
            self.is_open, closed_at = False, time.time_ns()
            try:
                if waits_for_device and self.with_device:
                    accelerator.finish_work()
            finally:
                result = self._torch.autograd._disable_profiler()
        from hotstep.record.device.window import read_window  # numpy waits until it is needed

        return read_window(result.save, closed_at, is_complete=waits_for_device)

    def release(self) -> None:
        """Drops an open window, and leaves torch as it was found."""
        self.notice_fork()
        for module, name, original, announcing in self._replaced:
            if getattr(module, name) is announcing:
                setattr(module, name, original)
        self._replaced = []
        if self.is_open and self.is_own_thread:
            self.is_open = False
            self._torch.autograd._disable_profiler()
        self._stop_from_elsewhere()
        self.tidy_up()

    def notice_fork(self) -> None:
        """A child cannot stop the device's side, but it must not go on feeding Kineto."""
        if self._process == os.getpid():
            return
        self._process, self._lock = os.getpid(), threading.RLock()
        if self.is_open and self.is_own_thread:
            self._stop_recording_operators()
            Kineto._inherited_window = not self.with_device
        self.is_open = self._left_state = False

    def tidy_up(self) -> None:
        """Removes what stays on the window's thread when another thread has stopped Kineto."""
        with self._lock:
            if not (self._left_state and self.is_own_thread):
                return
            if self._left_callback:
                self._left_callback = False
                self._stop_recording_operators()
            if not self._program_is_profiling():
                self._left_state = False
                self._torch.autograd._prepare_profiler(*self._settings(False, False))
                self._torch.autograd._disable_profiler()

    def _program_starts(self, original: Any, *arguments: object, **keywords: object) -> Any:
        self.program_profiles = True
        self._make_way()
        self._stop_from_elsewhere()
        self.tidy_up()
        return original(*arguments, **keywords)

    def _stop_from_elsewhere(self) -> None:
        """A thread can stop Kineto only by closing a window of its own. The data is lost."""
        with self._lock:
            if self.is_open and not self.is_own_thread:
                self.is_open, self._left_state, self._left_callback = False, True, True
                self._torch.autograd._enable_profiler(*self._settings(False, False))
                self._torch.autograd._disable_profiler()

    def _stop_recording_operators(self) -> None:
        host = self._torch.autograd.ProfilerActivity.CPU
        with _without_standard_error():  # torch warns of a trace that nobody will read
            self._torch.autograd._toggle_collection_dynamic(False, {host})

    def _finds_profiler(self) -> bool:
        """One that was started before recording began."""
        looked, self._has_looked = self._has_looked, True
        return self._torch.autograd._profiler_enabled() or (
            not looked and self._program_is_profiling()
        )

    def _program_is_profiling(self) -> bool:
        # During a schedule's warm-up a profiler is prepared, and not yet enabled.
        profiler = self._torch.autograd.profiler
        return profiler._is_profiler_enabled or any(
            getattr(found, "entered", False) and found.kineto_results is None
            for found in self._instances(profiler.profile)
        )

    def _settings(self, with_device: bool, with_shapes: bool) -> tuple[Any, set[Any]]:
        profiler, activity = self._torch._C._profiler, self._torch.autograd.ProfilerActivity
        memory = stacks = flops = modules = False
        settings = profiler.ProfilerConfig(
            profiler.ProfilerState.KINETO,
            *(with_shapes, memory, stacks, flops, modules),
            profiler._ExperimentalConfig(),
        )
        wanted = {activity.CPU, activity.CUDA} if with_device else {activity.CPU}
        return settings, wanted & set(self._torch.autograd._supported_activities())


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Kineto reads its log level once, and would otherwise print two lines for each window."""
    is_unset = _LOG_LEVEL not in os.environ
    os.environ.setdefault(_LOG_LEVEL, _SILENT)
    try:
        yield
    finally:
        if is_unset:
            del os.environ[_LOG_LEVEL]


@contextlib.contextmanager
def _without_standard_error() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
            undo.callback(os.close, kept := os.dup(2))
            undo.callback(os.dup2, kept, 2)
            os.dup2(nowhere.fileno(), 2)
        yield


def _forget_in_child() -> None:
    for kineto in list(_open):
        kineto.notice_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
