"""Keeps a window of Kineto's open for as long as the hook records, and plays each into the tree."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hotstep.record.device import accelerator
from hotstep.record.device.coverage import Coverage
from hotstep.record.device.kineto import Kineto
from hotstep.record.fallback.core import LONGEST_WINDOW_NS, PythonCore
from hotstep.record.listener import came_from_signal_handler
from hotstep.record.probe import Probe
from hotstep.record.real_time import time

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from hotstep.model.profile import Profile
    from hotstep.record.native_recorder import NativeRecorder

LONGEST_DIARY = 500_000  # lines; beyond it, a window closes even in an awkward place
_RETRY_NS = 2_000_000
_INSIDE_OPERATORS = ("/torch/autograd/function.py", "/torch/_ops.py", "/torch/_dynamo/")

_PROGRAM_PROFILES = (
    "The program runs torch.profiler, so operators and device time are missing from then on. "
    "The native collector records operators beside it."
)
_LATE_START = "Operators begin at the first batch, forward pass or use of the GPU."
_CUT_SHORT = "An operator ran so long that a window closed in it, and some operators are missing."


class OperatorWindows(Probe):
    def __init__(self, recorder: "NativeRecorder", core: PythonCore) -> None:
        super().__init__(recorder)
        self._core, self._coverage = core, Coverage()
        self._kineto = Kineto(core.instances, lambda: core.shielded(self._make_way))
        self._notes: dict[str, None] = {}
        self._has_ended = self._used_device = False
        self._depth_to_reach: int | None = None  # at which an unfinished operator has ended
        core.overdue = self._overdue
        self._device_is_awake = False
        core.play(None)
        if accelerator.exists() and not accelerator.is_in_use():
            accelerator.on_first_use(self._device_wakes)
        self._open(False)

    def _device_wakes(self) -> None:
        """Kineto cannot take up a device in the middle of a window."""
        self._device_is_awake, self._core.due_at = True, 0

    def step_ended(self, records_next: bool) -> None:
        if not self._kineto.is_own_thread:
            return
        self._kineto.tidy_up()
        self._coverage.step_ended(
            self.recorder.steps, self._kineto.with_device and self._kineto.is_open
        )
        # A step's end is the best place to close a window, so it need not be quite due.
        is_due = time.perf_counter_ns() > self._core.due_at - LONGEST_WINDOW_NS // 2
        if (not records_next or (is_due and not _inside_operator())) and self._kineto.can_switch():
            self._close(True)
        if records_next:
            self._open(True)

    def stop(self, error: BaseException | None) -> None:
        if self._kineto.can_switch():
            self._close(not isinstance(error, KeyboardInterrupt))
        self.abandon()

    def abandon(self) -> None:
        self._has_ended = True
        self._kineto.release()

    def add_to(self, profile: "Profile", node_of: "NDArray[Any]") -> "Profile":
        if self._used_device:
            profile = self._coverage.add_to(profile, node_of)
        return replace(profile, notes=[*profile.notes, *self._notes])

    def _overdue(self, event: str) -> None:
        core, kineto = self._core, self._kineto
        is_long = len(core.diary.lines) > LONGEST_DIARY
        if self._depth_to_reach is not None:
            depth = len(core.watcher.stack) - (event in ("c_call", "line"))
            if depth < self._depth_to_reach:
                self._depth_to_reach = None
            elif not is_long:
                return
        # Kernels still queued would be lost, so with a device a window waits for the step's end.
        is_awkward = kineto.is_open and (kineto.with_device or _inside_operator())
        if (is_awkward and not is_long) or not kineto.can_switch():
            core.due_at = time.perf_counter_ns() + _RETRY_NS
            return
        self._close(False)
        self._open(False)

    def _make_way(self) -> None:
        if self._kineto.is_own_thread:
            self._close(False)
        self._notes[_PROGRAM_PROFILES], self._has_ended = None, True

    def _open(self, between_steps: bool) -> None:
        if self._has_ended or self._kineto.is_open or self._depth_to_reach is not None:
            return
        with_device = self._device_is_awake or accelerator.is_in_use()
        is_setting_up = not (with_device or between_steps or self.recorder.steps.started)
        try:
            if is_setting_up and accelerator.may_come_into_use():
                self._notes[_LATE_START] = None
                self._core.due_at = time.perf_counter_ns() + _RETRY_NS
            elif not self._kineto.can_switch():
                self._core.due_at = 0
            elif self._kineto.open(with_device, self.recorder.options.shapes):
                self._core.awaits_operators = True
                self._coverage.window_opens(between_steps)
            else:
                self._notes[_PROGRAM_PROFILES], self._has_ended = None, True
        except Exception as error:
            self._give_up(error)

    def _close(self, waits_for_device: bool) -> None:
        window, had_device = None, self._kineto.is_open and self._kineto.with_device
        try:
            window = self._kineto.close(waits_for_device)
        except Exception as error:
            self._give_up(error)
        placed = self._core.play(window)
        self._core.awaits_operators = False
        if window and had_device:
            import numpy as np

            self._used_device = True
            self._coverage.fold(window, np.array(placed, np.int32))
        if window and (depth := self._core.replay.track.calls_around_operator()) is not None:
            self._depth_to_reach, self._notes[_CUT_SHORT] = depth, None
        if self._depth_to_reach is not None:
            self._core.due_at = 0

    def _give_up(self, error: Exception) -> None:
        if came_from_signal_handler(error):
            raise error
        self._notes[f"Operators stop early, because Kineto's window failed: {error}"] = None
        self._has_ended = True


def _inside_operator() -> bool:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        file = frame.f_code.co_filename.replace("\\", "/")
        if any(part in file for part in _INSIDE_OPERATORS):
            return True
    return False
