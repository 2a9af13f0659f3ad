"""The fallback's operators: keeps a window of Kineto's open for as long as its hook records."""

import sys
from typing import Any

from hotstep.model import torch_names
from hotstep.record.classify.errors import is_programs
from hotstep.record.collector import fallback
from hotstep.record.probes.device import accelerator
from hotstep.record.probes.device.clock import DeviceClock
from hotstep.record.probes.device.covered_steps import StepsInWindow
from hotstep.record.probes.device.graphs import GraphWatch
from hotstep.record.probes.device.kineto import Kineto
from hotstep.record.probes.probe import Probe, ProbeContext
from hotstep.record.spool.records import DeviceStatus
from hotstep.record.unpatched import time

MOST_EVENTS = 500_000  # beyond it, a window closes even in an awkward place
_RETRY_NS = 2_000_000

_PROGRAM_PROFILES = (
    "The program runs torch.profiler, so operators and device time are missing from then on. "
    "The native collector records operators beside it."
)
_LATE_START = "Operators begin at the first batch, forward pass or use of the GPU."
_CUT_SHORT = "An operator ran so long that a window closed in it, and some operators are missing."


def create(context: ProbeContext) -> Probe | None:
    if isinstance(context.collector, fallback.FallbackCollector):
        return OperatorWindows(context, context.collector)
    return None


class OperatorWindows(Probe):
    def __init__(self, context: ProbeContext, collector: fallback.FallbackCollector) -> None:
        super().__init__(context)
        self._collector, self._clock = collector, DeviceClock(context)
        self._covered = StepsInWindow(context.steps.book, self._clock)
        self._graphs = GraphWatch(context, self._clock) if accelerator.exists() else None
        self._kineto = Kineto(context, lambda: collector.core.shielded(self._set_aside_shadowed))
        self._has_ended = False
        self._depth_to_reach: int | None = None  # at which an unfinished operator has ended
        collector.overdue = self._overdue
        self._device_is_awake = False
        collector.end_window(None)
        if accelerator.exists() and not accelerator.is_in_use():
            accelerator.on_first_use(self._device_wakes)
        self._open(False)

    def _device_wakes(self) -> None:
        """Kineto cannot take up a device in the middle of a window."""
        self._device_is_awake, self._collector.due_at = True, 0

    def step_ended(self, records_next: bool) -> None:
        if not self._kineto.is_own_thread:
            return
        self._kineto.tidy_up()
        self._covered.step_ended()
        # A step's end is the best place to close a window, so it need not be quite due.
        is_due = time.perf_counter_ns() > self._collector.due_at - fallback.LONGEST_WINDOW_NS // 2
        if (not records_next or (is_due and not _operator_frame())) and self._kineto.can_switch():
            self._close(True)
        if records_next:
            self._open(True)
        self._clock.resume()
        if self._kineto.is_open and self._kineto.with_device:
            self._covered.step_begins()

    def stop(self, error: BaseException | None) -> None:
        self._clock.stop(waits=not isinstance(error, KeyboardInterrupt))
        if self._kineto.can_switch():
            self._close(False)
        self.abandon()

    def abandon(self) -> None:
        self._has_ended = True
        if self._graphs:
            self._graphs.remove()
        self._kineto.release()

    def _overdue(self, event: str) -> None:
        collector, kineto = self._collector, self._kineto
        is_long = len(collector.core.log.events) > MOST_EVENTS
        if self._depth_to_reach is not None:
            depth = len(collector.calls.stack) - (event in ("c_call", "line"))
            if depth < self._depth_to_reach:
                self._depth_to_reach = None
            elif not is_long:
                return
        # Kernels still queued would be lost, so with a device a window waits for the step's end.
        is_awkward = kineto.is_open and (kineto.with_device or _operator_frame())
        if (is_awkward and not is_long) or not kineto.can_switch():
            collector.due_at = time.perf_counter_ns() + _RETRY_NS
            return
        self._close(False)
        self._open(False)

    def _set_aside_shadowed(self) -> None:
        if self._kineto.is_own_thread:
            self._close(False)
        self._stop_with(_PROGRAM_PROFILES)

    def _open(self, between_steps: bool) -> None:
        if self._has_ended or self._kineto.is_open or self._depth_to_reach is not None:
            return
        with_device = self._device_is_awake or accelerator.is_in_use()
        is_setting_up = not (with_device or between_steps or self.context.steps.started)
        try:
            if is_setting_up and accelerator.may_come_into_use():
                self.journal.note(_LATE_START)
                self._collector.due_at = time.perf_counter_ns() + _RETRY_NS
            elif not self._kineto.can_switch():
                self._collector.due_at = 0
            elif self._kineto.open(with_device, self.context.options.shapes):
                self._collector.awaits_operators = True
                self._covered.window_opened()
            else:
                self._stop_with(_PROGRAM_PROFILES)
        except Exception as error:
            self._give_up(error)

    def _close(self, waits_for_device: bool) -> None:
        trace, collector = None, self._collector
        try:
            if waits_for_device:
                self._clock.wait_for(self._clock.latest)
            trace = self._kineto.close(detaches=self.context.steps.has_ended)
        except Exception as error:
            self._give_up(error)
        if trace and trace.has_device:
            trace = self._covered.window_closed(trace)
            self.journal.keep(DeviceStatus(has_gaps=False, is_complete=True))
        if trace and (frame := _operator_frame()) and collector.on:
            # Kineto would write the end of that operator into the next window's freed memory.
            frames = [entry.frame for entry in collector.calls.stack]
            self._depth_to_reach = frames.index(frame) + 1 if frame in frames else len(frames)
            self._depth_to_reach -= _is_custom_function(frame)  # the built-in must return too
            self.journal.note(_CUT_SHORT)
        collector.end_window(trace)
        collector.awaits_operators = False
        if self._depth_to_reach is not None:
            collector.due_at = 0

    def _give_up(self, error: Exception) -> None:
        if is_programs(error):
            raise error
        self._stop_with(f"Operators stop early, because Kineto's window failed: {error}")

    def _stop_with(self, note: str) -> None:
        self.journal.note(note)
        self._has_ended = True


def _operator_frame() -> Any:
    """The outermost frame through which Python runs inside an operator, if it does now."""
    frame: Any = sys._getframe()
    found = None
    while frame := frame.f_back:
        is_torchs = any(p in frame.f_code.co_filename for p in torch_names.INSIDE_OPERATOR_FILES)
        if is_torchs or _is_custom_function(frame):
            found = frame
    return found


def _is_custom_function(frame: Any) -> bool:
    """From torch 2.14 only a built-in calls these static methods of an autograd.Function."""
    code = frame.f_code
    return code.co_name in ("forward", "setup_context") and code.co_varnames[:1] != ("self",)
