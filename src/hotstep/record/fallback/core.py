"""What the recorder asks of native/core.cpp, answered in Python."""

import contextlib
import gc
import inspect
import sys
import threading
from collections.abc import Callable
from opcode import opname
from time import perf_counter_ns
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from hotstep.errors import HotstepError
from hotstep.record.clocks import Span, at_one_moment
from hotstep.record.fallback.diary import Diary
from hotstep.record.fallback.replay import Replay
from hotstep.record.fallback.watcher import Open, Sight, Watcher
from hotstep.record.listener import Listener
from hotstep.record.real_time import time

if TYPE_CHECKING:
    from hotstep.record.device.window import Window

LONGEST_WINDOW_NS = 500_000_000
_RETURNS = ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE")


class PythonCore:
    """Records the thread that opens it. It is its own `Hooks`, and its ticks are nanoseconds."""

    def __init__(self) -> None:
        self.on = self.awaits_operators = False
        self.diary = Diary()
        self.shielded = self.diary.shielded
        # Once `due_at` has passed, an event calls `overdue`, which is to play the diary.
        self.due_at = 0
        self.overdue: Callable[[str], object] = lambda _event: self.play(None)
        self._thread: int | None = threading.get_ident()
        self._fault = ""
        self._is_seeded = self.lost_hook = self._is_interrupted = self._is_at_work = False
        self._offset = _epoch_offset()
        self._borrower: tuple[Any, object] | None = None

    def open(self, listener: Listener, shortest_call: int, _with_inputs: bool) -> None:
        if sys.getprofile():
            raise HotstepError(
                "another profiler, such as cProfile, holds Python's profile hook; stop it first"
            )
        self._listener, self.replay = listener, Replay(shortest_call)
        self.watcher = Watcher(listener, self.diary, self.replay)
        self._ledger, self._track = self.replay.ledger, self.replay.track
        self.due_at = perf_counter_ns() + LONGEST_WINDOW_NS

    def attach_torch(self) -> None:
        torch = sys.modules["torch"]
        self.watcher.module_type = torch.nn.Module
        self.diary.set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
        _keep_from_dynamo(torch._C._dynamo.eval_frame)
        # A debugger or a coverage tool has the better claim to the trace function.
        if self.is_own_thread and sys.gettrace() is None:
            self.watcher.follow_lines(self._on_line)
            if self.on:
                sys.settrace(self._on_new_frame)

    @property
    def is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def switch(self, on: bool) -> None:
        was_on, self.on = self.on, on and not self._fault and self._thread is not None
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._on_collection)
        if not self.is_own_thread:
            return
        has_hook = sys.getprofile() == self._on_event
        if was_on and not self.on:
            self.lost_hook |= not has_hook and not self._is_interrupted
            self._leave_stack(has_hook)
        if has_hook or (sys.getprofile() is None and not self._hook_is_lent()):
            sys.setprofile(self._on_event if self.on else None)
        if self.watcher.on_line and sys.gettrace() in (None, self._on_new_frame):
            sys.settrace(self._on_new_frame if self.on else None)
        if self.on:
            gc.callbacks.append(self._on_collection)

    def release(self) -> None:
        self.switch(False)

    def leave_thread(self) -> None:
        self.switch(False)
        self._thread = None

    def play(self, window: "Window | None") -> list[int]:
        """Empties the diary, and gives the node of each of the window's calls."""
        with self.replay.lock:
            self.diary.write(int)  # brings the track up to now
            return self._play(len(self.diary.lines), window)

    def _play(self, count: int, window: "Window | None") -> list[int]:
        lines = self.diary.lines[:count]
        del self.diary.lines[:count]
        # Kineto's clock is the calendar's, which it takes to run evenly through the window.
        (began, first), (ended, last) = self._offset, (offset := _epoch_offset())
        self._offset, self.due_at = offset, perf_counter_ns() + LONGEST_WINDOW_NS
        drift = (last - first) / max(1, ended - began)
        return self.replay.play(
            lines, window, lambda ns: ns - first - ((ns - began) * drift).astype(ns.dtype)
        )

    def capture(self) -> dict[str, Any]:
        with self.replay.lock:
            self.diary.write(int)
            count = len(self.diary.lines)
            if not self.awaits_operators:
                self._play(count, None)
        return self.replay.capture() | {"lost_hook": False}  # `lost_hook` has a note of its own

    def close(self) -> None:
        self.overdue = str

    def clear(self) -> None:
        self.diary.write(self.replay.clear)

    def clocks(self, ends_stretch: bool, /) -> Span:
        return self.diary.clocks(ends_stretch)

    def cut(self, in_step: bool, /) -> None:
        self.diary.write(self._ledger.cut, in_step)

    def keep_step(self, slot: int, with_calls: bool, /) -> None:
        self.diary.write(self._ledger.keep_step, slot, with_calls, self.diary.now())

    def end_step(self, steady: bool, /) -> None:
        self.diary.write(self._ledger.end_step, steady)
        if not (self.on or self.awaits_operators) and perf_counter_ns() > self.due_at:
            self.play(None)  # no event will come to do it

    def forget_steps(self) -> None:
        self.diary.write(self._ledger.forget_steps)

    def open_label(self, name: str, /) -> object:
        stack = self.watcher.stack
        if not (self.on and self.is_own_thread and len(stack) > 1) or stack[-2].mutes:
            return None
        return self.watcher.open_label(name)

    def close_label(self, token: object, /) -> None:
        if isinstance(token, int) and self.is_own_thread:
            self.watcher.close_label(token)

    def fault(self) -> str:
        return self._fault

    def fail(self, what: str, /) -> None:
        self._fault = self._fault or what
        self.switch(False)

    def instances(self, base: type, /) -> list[Any]:
        return [found for found in gc.get_objects() if issubclass(type(found), base)]

    def paused_ticks(self) -> int:
        return perf_counter_ns() - self.diary.now()

    def ticks(self) -> int:
        return perf_counter_ns()

    def ticks_are_nanoseconds(self) -> bool:
        return True

    def set_cost(self, _kind: int, _ticks: int, /) -> None:
        """The hook times itself."""

    def lend_stack(self, _frames: int, /) -> None:
        """Python can do that only by changing the limit, which the program would see."""

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        top = self.watcher.stack[-1]
        if top.mutes:
            if event == "return":
                if frame is not top.frame:
                    return
            elif event != "call" or frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                return
        diary = self.diary
        now = diary.stopped_at = diary.stopped_at or perf_counter_ns()
        self._is_at_work = True
        try:
            if not self.on:
                return self.switch(False)
            if now > self.due_at and not top.mutes:
                self.shielded(self.overdue, event)
            self._follow(top, frame, event, argument)
            if self.watcher.wants_hook:
                self._lend_hook()
        except RecursionError:
            self._is_seeded = False
        except BaseException as error:
            if not self._listener.takes_blame(error):
                self._is_interrupted = True  # Python drops a hook that raises
                raise
        finally:
            self._is_at_work = False
            if self.watcher.stack[-1].sight is not Sight.HIDDEN:
                diary.paused += perf_counter_ns() - now
                diary.stopped_at = None

    def _follow(self, top: Open, frame: FrameType, event: str, argument: Any) -> None:
        watcher = self.watcher
        running = frame.f_back if event == "call" else frame
        in_step = top.frame is running or top.mutes
        # A collection can interrupt a frame before its call is told of, or after its return.
        if not in_step and event == "call" and running:
            in_step = top.frame is running.f_back
        if not (self._is_seeded and in_step):
            # Frames can also come and go unseen, as greenlets' do.
            self._is_seeded = True
            watcher.seed(running)
            top = watcher.stack[-1]
        if event == "call":
            if not top.mutes or (top.sight is not Sight.HIDDEN and watcher.surfaces(frame)):
                watcher.function_starts(frame, True)
        elif event == "return":
            if top.frame is frame:
                while watcher.stack[-1].sight is Sight.BUILTIN:
                    watcher.call_ends()
                watcher.call_ends(argument is None and _is_unwinding(frame))
        elif event == "c_call":
            if top.sight is Sight.FRAME:
                watcher.builtin_starts(frame, argument)
        elif top.sight is Sight.BUILTIN:
            watcher.call_ends()

    def _on_new_frame(self, _frame: FrameType, _event: str, _argument: object) -> None:
        """Python sends no line without this."""
        if sys.getprofile() is None:
            self._take_back_hooks()

    def _lend_hook(self) -> None:
        """Older releases of torch fail if their tracer takes the place of another hook."""
        profiler, self.watcher.wants_hook = self.watcher.wants_hook, None
        self._borrower, self.lost_hook = (profiler, profiler.kineto_results), True
        self._leave_stack(True)
        sys.setprofile(None)

    def _hook_is_lent(self) -> bool:
        if self._borrower and self._borrower[0].kineto_results is not self._borrower[1]:
            self._borrower = None
        return self._borrower is not None

    def _take_back_hooks(self) -> None:
        """Python drops a hook that raises, or that has no room left on the stack."""
        if self.on and not self._hook_is_lent():
            self.lost_hook |= not self._is_interrupted
            self._is_interrupted = False
            self._leave_stack(False)
            if self.watcher.on_line and sys.gettrace() is None:
                sys.settrace(self._on_new_frame)
            sys.setprofile(self._on_event)

    def _on_line(self, frame: FrameType, event: str, _argument: object) -> None:
        diary = self.diary
        if event == "line" and not diary.stopped_at and frame is self.watcher.stack[-1].frame:
            now = diary.stopped_at = perf_counter_ns()
            try:
                diary.lines.append(
                    (now, now - diary.paused, self._track.line, (frame.f_lineno or 0,))
                )
                if now > self.due_at:
                    self._is_at_work = True
                    self.shielded(self.overdue, event)
            except Exception as error:
                if not self._listener.takes_blame(error):
                    raise
            finally:
                self._is_at_work = False
                diary.resume()

    def _on_collection(self, phase: str, _details: object) -> None:
        """A collection is known by this function's own frame, which the hook has seen start."""
        stack = self.watcher.stack
        if self._is_at_work or self._thread != threading.get_ident() or len(stack) < 2:
            return
        if sys.getprofile() is None:
            self._take_back_hooks()
        elif stack[-1].frame is sys._getframe() and stack[-1].sight is Sight.HIDDEN:
            if phase == "start":
                stack[-1].at_return = lambda *_: self.watcher.collection_starts()
        elif phase == "stop" and stack[-1].frame is None:
            stack[-1].frame = sys._getframe()  # so the collection ends when this returns

    def _leave_stack(self, has_run_until_now: bool) -> None:
        if has_run_until_now:
            self.diary.write(int)
        is_hidden = self.watcher.stack[-1].sight is Sight.HIDDEN
        self.diary.write(self._track.restart, self.diary.now())
        self.watcher.forget_stack()
        self._is_seeded = False
        if is_hidden:
            self.diary.resume()


def _is_unwinding(frame: FrameType) -> bool:
    """The hook is given None both for that result and for an exception."""
    return opname[frame.f_code.co_code[frame.f_lasti]] not in _RETURNS


def _epoch_offset() -> tuple[int, int]:
    """The calendar's time now, and how far it is ahead of ours."""
    ours, calendar = at_one_moment(perf_counter_ns, time.time_ns)
    return calendar, calendar - ours


def _keep_from_dynamo(eval_frame: Any) -> None:
    """Dynamo sees every frame that starts inside a compiled function, a hook's among them."""
    for owner in (PythonCore, Watcher, Diary, Open):
        for function in vars(owner).values():
            if not isinstance(function, FunctionType):
                continue
            if hasattr(eval_frame, "set_code_exec_strategy"):
                skip = eval_frame._FrameAction.SKIP
                strategy = eval_frame._FrameExecStrategy(skip, skip)
                eval_frame.set_code_exec_strategy(function.__code__, strategy)
            else:  # before torch 2.7
                eval_frame.skip_code(function.__code__)
