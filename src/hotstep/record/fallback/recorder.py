"""One recording on torch.profiler."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hotstep.record import compilations
from hotstep.record.fallback.core import PythonCore
from hotstep.record.fallback.operators import OperatorWindows
from hotstep.record.native_recorder import NativeRecorder

if TYPE_CHECKING:
    from hotstep.model.profile import Profile

_LIMITS = (
    "The torch collector recorded this: one thread's Python, and operators from torch.profiler. "
    "Not all of its overhead is subtracted, so very short calls look dearer than they are."
)
_NO_TORCH = "The program did not import torch, so there are no operators or modules."
_NO_MEMORY = "Memory was not measured, because --memory needs the native collector."
_NO_LINES = (
    "A debugger or a coverage tool holds Python's trace function, so operators that no call "
    "shows, such as `a * b`, have no line."
)
_OTHER_THREAD = "hotstep.step() was called on a thread that the torch collector does not follow."
_LOST_HOOK = (
    "Python's profile hook was lost for a time, to another profiler or at the recursion limit, and "
    "what ran then is missing."
)
_BEHIND = "The tree may lack the last moments before this snapshot, which the steps have."


class TorchRecorder(NativeRecorder):
    """The native recorder's rules, on a core that is written in Python."""

    collector_name = "torch"

    def start(self) -> None:
        if not self.options.is_worker:
            self._note(_LIMITS)
            if self.options.memory:
                self._warn(_NO_MEMORY)
        super().start()

    def snapshot(self) -> "Profile":
        profile = super().snapshot()
        more = [_NO_TORCH] * ("torch" not in sys.modules)
        more += [_BEHIND] * self._python_core.awaits_operators
        more += [_LOST_HOOK] * self._python_core.lost_hook
        return replace(profile, notes=[*profile.notes, *more])

    def _load_core(self) -> Any:
        self._python_core = PythonCore()
        return self._python_core, {}

    def _take_hooks(self) -> Any:
        return self._python_core

    def _connect_torch(self) -> None:
        core = self._python_core
        core.attach_torch()
        self.has_torch = True
        # Kineto does not survive a fork.
        if not self.options.is_worker:
            self.notes += [] if core.watcher.on_line else [_NO_LINES]
            self.probes += [compilations.create(self), OperatorWindows(self, core)]

    def _step_was_called(self, samples: int | None) -> None:
        if self._python_core.is_own_thread:
            super()._step_was_called(samples)
        else:
            self._note(_OTHER_THREAD)
