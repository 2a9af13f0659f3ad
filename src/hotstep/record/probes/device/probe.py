"""Device time beside the native collector: decides when Kineto's windows open and close."""

import functools
import sys
import threading
from collections.abc import Callable

from hotstep.model.notes import Topic
from hotstep.record.classify.errors import is_programs
from hotstep.record.collector import native
from hotstep.record.probes.device import accelerator
from hotstep.record.probes.device.covered_steps import StepsInWindow
from hotstep.record.probes.device.kineto import Kineto
from hotstep.record.probes.probe import Probe, ProbeContext
from hotstep.record.spool.records import DeviceStatus, DeviceWindow
from hotstep.record.steps.clocks import at_one_moment
from hotstep.record.unpatched import time

STEPS_A_WINDOW = 3
ENOUGH_OPERATORS = 20_000  # after so many, a window ends with the step
MOST_OPERATORS = 150_000  # after so many, it ends at once
SHARE_OF_RUN = 0.01  # that windows may cost, once the first steps are covered
_FREE_WINDOWS = 4  # to cover those first steps
_NS_AN_OPERATOR = 5_000  # what Kineto costs while it runs; closing it is timed

PROGRAM_PROFILES = "The program runs torch.profiler, so hotstep left the device to it from then on."
_OTHER_THREAD = (
    "Device time is not known, because the steps run on another thread than the one that began "
    "the recording. Put hotstep.profile() around them on their own thread."
)


def create(context: ProbeContext) -> Probe | None:
    if isinstance(context.collector, native.NativeCollector) and accelerator.exists():
        return DeviceProbe(context, context.collector.core)
    return None


class DeviceProbe(Probe):
    def __init__(self, context: ProbeContext, core: native.NativeCore) -> None:
        super().__init__(context)
        self._half, self._core = native.load_torch_half()[0], core
        self._covered = StepsInWindow()
        self._kineto = Kineto(context, self._unrecorded(self._make_way))
        self._has_gaps = self._has_given_up = False
        self._windows = self._due_at = self._cost = 0
        self._is_open = self._is_busy = self._has_ended = False
        self._records = context.options.first_step == 0
        self._device_is_used = False
        # Python runs pending calls on its main thread only. Elsewhere, steps must bound a window.
        if threading.current_thread() is threading.main_thread():
            self._half.set_callback(self._unrecorded(self._between_bytecodes))
            if accelerator.is_in_use():
                self._safely(self._open, False)
            else:
                accelerator.on_first_use(self._device_wakes)

    def recording_begins(self) -> None:
        self._core.follow_calls(self._is_open)  # only now is there a thread to follow

    def _device_wakes(self) -> None:
        if not self._has_ended:
            self._device_is_used = True
            self._half.call_back_soon()

    def step_ended(self, records_next: bool) -> None:
        self._safely(self._step_ended, records_next)

    def stop(self, error: BaseException | None) -> None:
        if self._kineto.is_own_thread and self._kineto.can_switch():
            self._safely(self._close, not isinstance(error, KeyboardInterrupt))
        self.abandon()

    def abandon(self) -> None:
        self._has_ended = True
        self._half.set_callback(None)
        self._kineto.release()

    def _step_ended(self, records_next: bool) -> None:
        if not self._kineto.is_own_thread:
            if accelerator.is_in_use():
                self._give_up(_OTHER_THREAD)
            return
        self._kineto.tidy_up()
        if self._is_open and not self._kineto.is_open:
            self._close(False)
        self._covered.step_ended(self.context.steps.book, self._is_open)
        self._has_gaps |= self._records and not self._is_open and self._windows > 0
        self._records = records_next
        if self._is_open and (not records_next or self._is_full()) and self._kineto.can_switch():
            self._close(True)
        if not self._is_open and self._is_due() and accelerator.is_in_use():
            self._open(True)

    def _is_full(self) -> bool:
        if not (steps := len(self._covered)):
            return False
        if steps < STEPS_A_WINDOW and self._half.operators_in_window() < ENOUGH_OPERATORS:
            return False
        # These may be the batches of an optimizer's first step, which is not over yet.
        return not (self.context.steps.awaits_optimizer and sys.modules["torch"].is_grad_enabled())

    def _is_due(self) -> bool:
        is_free = self._windows < _FREE_WINDOWS and self._covered.earlier < STEPS_A_WINDOW
        return is_free or time.perf_counter_ns() >= self._due_at

    def _between_bytecodes(self) -> None:
        """The device has come into use, or a window has grown too large to wait for a step."""
        if self._is_open:
            is_over = self._half.operators_in_window() >= MOST_OPERATORS
            if (is_over or self._has_ended) and self._kineto.can_switch():
                self._close(False)
        elif self._device_is_used and not self._windows:
            self._open(False)

    def _make_way(self) -> None:
        if self._is_open and self._kineto.is_own_thread:
            self._close(False)
        if accelerator.is_in_use():
            self._give_up(PROGRAM_PROFILES)

    def _open(self, between_steps: bool) -> None:
        if self._has_ended or not self._records or self._half.unfinished_operators():
            return
        if not self._kineto.can_switch():
            return
        began = time.perf_counter_ns()
        if not self._kineto.open(with_device=True):
            return self._give_up(PROGRAM_PROFILES)
        self._half.open_window(MOST_OPERATORS)
        self._core.follow_calls(True)
        self._has_gaps |= between_steps and not self._windows and self._has_recorded_steps()
        self._is_open, self._windows = True, self._windows + 1
        self._opened_at = self._clocks()
        # The first opening starts CUPTI, which later ones do not pay for.
        self._cost = time.perf_counter_ns() - began if self._windows > 1 else 0
        self._covered.window_opens(between_steps)

    def _has_recorded_steps(self) -> bool:
        return self.context.steps.book.log.recorded > 0

    def _close(self, waits_for_device: bool) -> None:
        if not self._is_open:
            return
        self._is_open, began, closed_at = False, time.perf_counter_ns(), self._clocks()
        operators, handles = self._half.operators_in_window(), self._half.close_window()
        long_calls = self._core.follow_calls(False)
        if trace := self._kineto.close(waits_for_device):
            trace = self._covered.window_closed(trace)
            window = DeviceWindow(trace, handles, long_calls, self._opened_at, closed_at)
            self.context.files.write_window(window)
        self._has_gaps |= not waits_for_device
        now = time.perf_counter_ns()
        cost = self._cost + now - began + operators * _NS_AN_OPERATOR
        self._due_at = now + round(cost / SHARE_OF_RUN)

    def _clocks(self) -> tuple[int, int]:
        return at_one_moment(self._core.ticks, time.time_ns)  # the second is Kineto's

    def _give_up(self, note: str) -> None:
        self.journal.note(note, Topic.DEVICE)
        self._has_given_up = self._has_ended = True
        if self._is_open:
            self._half.call_back_soon()

    def _unrecorded(self, method: Callable[[], None]) -> Callable[[], None]:
        return functools.partial(self._core.shielded, self._safely, method)

    def _safely(self, method: Callable[..., None], *arguments: object) -> None:
        """A fault here costs the device's time, and not the rest of the profile."""
        if self._is_busy:
            return
        self._is_busy = True
        try:
            method(*arguments)
        except Exception as error:
            if is_programs(error):
                raise
            self._give_up(f"Device time stops early, because Kineto's window failed: {error}")
        finally:
            self._is_busy = False
        if self._windows:
            is_complete = not (self._is_open or self._has_given_up)
            self.journal.keep(DeviceStatus(self._has_gaps, is_complete))
