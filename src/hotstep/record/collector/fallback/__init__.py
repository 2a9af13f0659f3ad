"""The collector that needs no compiler: a profile hook in Python, and torch.profiler's operators.

The hook only logs events, on the thread that opened it. When a window ends, the log goes to the
spool beside Kineto's trace, and `writer.replay` plays both into a tree in order of time.
"""

import contextlib
import functools
import gc
import sys
import threading
from collections.abc import Callable
from opcode import opname
from types import FrameType, FunctionType
from typing import Any

from hotstep.model.notes import Topic
from hotstep.record.classify.errors import is_programs
from hotstep.record.collector.fallback import garbage
from hotstep.record.collector.fallback.call_stack import CallKind, CallStack, OpenCall
from hotstep.record.collector.fallback.core import PythonCore
from hotstep.record.collector.fallback.event_log import EventLog
from hotstep.record.collector.interface import HookInUse, Listening, MeasuredCosts
from hotstep.record.patches import Patch, Target, keep_from_dynamo
from hotstep.record.spool import SourceFiles
from hotstep.record.spool.journal import Journal
from hotstep.record.spool.records import EventWindow, Trace
from hotstep.record.steps.clocks import at_one_moment
from hotstep.record.unpatched import posix, time

LONGEST_WINDOW_NS = 500_000_000
_ROOM_NEEDED = 30  # frames, before the hook goes on after it has met the recursion limit
_OPTIMIZED = 0x1  # the flag of a function's code, which a module's body lacks
_YIELDS = ("YIELD_VALUE", "RESUME")  # from Python 3.13, the frame has moved on
_RETURNS = ("RETURN_VALUE", "RETURN_CONST", *_YIELDS)
_LOST_HOOK = (
    "Python's profile hook was lost for a time, to another profiler or at the recursion limit, and "
    "what ran then is missing."
)
_NO_LINES = (
    "A debugger or a coverage tool holds Python's trace function, so operators that no call "
    "shows, such as `a * b`, have no line."
)


def _descend(frames: int) -> None:
    if frames:
        _descend(frames - 1)


class FallbackCollector:
    name = "torch"

    def __init__(self) -> None:
        self.core = PythonCore(self._stop_for_good)
        self._log, self._journal = self.core.log, Journal(self.core.write)
        self.on = self.awaits_operators = False
        # Once `due_at` has passed, an event calls `overdue`, which is to end the window.
        self.due_at = 0
        self.overdue: Callable[[str], object] = lambda _event: self.end_window(None)
        self._knows_frames = self._is_interrupted = self._is_at_work = self._is_over = False
        self._is_too_deep = self._was_too_deep = False
        self._borrower: tuple[Any, object] | None = None
        self._collections: list[int] = []
        self._process, self._windows = posix.getpid(), 0

    def open(self, listener: Listening, files: SourceFiles, in_memory: bool) -> MeasuredCosts:
        if sys.getprofile():
            raise HookInUse
        self._listener, self._files = listener, files
        files.path("")  # a temporary folder that cannot be written is better known now
        self.calls = self.core.calls = CallStack(listener, self._log)
        self._set_hook = sys.setprofile
        rescue = functools.partial(self._set_hook, self._on_first_event_after_loss)
        self._on_collection = garbage.callback_for(self._collections, self._log.ticks, rescue)
        self._thread_name, self._opened_at = threading.current_thread().name, self._read_clocks()
        self.due_at = self._log.ticks() + LONGEST_WINDOW_NS
        # A built-in's return is reported to whatever hook is there by then, so one that the
        # program installs would first hear of a call that it never saw begin.
        self._patch = Patch(Target.SET_PROFILE, functools.partial)
        return {}

    def attach_torch(self) -> MeasuredCosts:
        torch = sys.modules["torch"]
        self.calls.module_type = torch.nn.Module
        self._log.set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
        for owner in (FallbackCollector, PythonCore, CallStack, EventLog, OpenCall):
            for function in vars(owner).values():
                if isinstance(function, FunctionType):
                    keep_from_dynamo(function)
        if self.core.is_own_thread and sys.gettrace() is None:
            self.calls.follow_lines(self._on_line)
            if self.on:
                sys.settrace(self._on_new_frame)
        else:  # a debugger or a coverage tool has the better claim to the trace function
            self._journal.note(_NO_LINES, Topic.LINES)
        return {}

    def switch(self, on: bool) -> None:
        was_on, self.on = self.on, on and not self._is_over
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._on_collection)
        if not self.core.is_own_thread and posix.getpid() == self._process:
            return
        has_hook = sys.getprofile() == self._on_event
        if sys.getprofile() == self._on_first_event_after_loss:
            self._set_hook(None)
        if was_on and not self.on:
            if self._was_too_deep or not (has_hook or self._is_interrupted):
                self._journal.note(_LOST_HOOK)
            self._leave_stack(has_hook)
        if has_hook or (sys.getprofile() is None and not self._hook_is_lent()):
            self._set_hook(self._on_event if self.on else None)
        if self.calls.on_line and sys.gettrace() in (None, self._on_new_frame):
            sys.settrace(self._on_new_frame if self.on else None)
        if self.on:
            gc.callbacks.append(self._on_collection)

    def release(self) -> None:
        self._stop_for_good()
        self._patch.undo()

    def close(self) -> bytes:
        self.end_window(None)
        return b""

    def records_this_thread(self) -> bool:
        return self.core.is_own_thread

    def ns_a_tick(self) -> float:
        return 1.0

    def flush(self) -> None:
        if not self.awaits_operators:
            self.end_window(None)

    def end_window(self, trace: Trace | None) -> None:
        log, core, now = self._log, self.core, self._read_clocks()
        log.add("advance")
        events, records, log.events, core.records = log.events, core.records, [], {}
        window = EventWindow(
            self._windows, self._thread_name, events, records, trace, self._opened_at, now
        )
        self._windows, self._opened_at = self._windows + 1, now
        try:
            self._files.write_window(window)
        except OSError as error:
            if is_programs(error):
                raise
            core.fail(f"the temporary folder cannot hold it: {error.strerror or error}")
        self.due_at = log.ticks() + LONGEST_WINDOW_NS

    def _stop_for_good(self) -> None:
        self._is_over = True
        self.switch(False)

    def _read_clocks(self) -> tuple[int, int]:
        return at_one_moment(self._log.ticks, time.time_ns)  # the second is Kineto's

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._is_too_deep:
            try:
                _descend(_ROOM_NEEDED)
            except RecursionError:
                return
            self._is_too_deep = False
        top = self.calls.stack[-1]
        if top.is_opaque:
            if event == "return":
                if frame is not top.frame:
                    return
            elif event != "call" or frame.f_code.co_flags & _OPTIMIZED:
                return
        log = self._log
        try:
            now = log.stopped_at = log.stopped_at or log.ticks()
            self._is_at_work = True
            if not self.on:
                return self.switch(False)
            if self._collections:
                self._log_collections(top)
            if top.kind is CallKind.IMPORT:
                log.imports += now - log.resumed_at
            if now > self.due_at and not top.is_opaque:
                log.shielded(self.overdue, event)
            self._follow(top, frame, event, argument)
            if self.calls.wants_hook:
                self._lend_hook()
        except RecursionError:
            self._knows_frames, self._is_too_deep, self._was_too_deep = False, True, True
        except BaseException as error:
            if not self._listener.handles_error(error):
                self._is_interrupted = True  # Python drops a hook that raises
                raise
        finally:
            self._is_at_work = False
            # As `resume`, for which there may be no room on the stack.
            if log.stopped_at and self.calls.stack[-1].kind is not CallKind.HIDDEN:
                log.resumed_at = log.ticks()
                log.paused += log.resumed_at - log.stopped_at
                log.stopped_at = None

    def _follow(self, top: OpenCall, frame: FrameType, event: str, argument: Any) -> None:
        calls = self.calls
        running = frame.f_back if event == "call" else frame
        in_step = top.frame is running or top.is_opaque
        # A finalizer can interrupt a frame before its call is told of, or after its return.
        if not in_step and event == "call" and running:
            in_step = top.frame is running.f_back is not None
        if not (self._knows_frames and in_step):
            # Frames can also come and go unseen, as greenlets' do.
            self._knows_frames = True
            calls.push_running_frames(running)
            top = calls.stack[-1]
        if event == "call":
            is_shown = top.kind is not CallKind.HIDDEN
            if not top.is_opaque or (is_shown and calls.is_recorded_module_body(frame)):
                calls.function_starts(frame, True)
        elif event == "return":
            if top.frame is frame:
                while calls.stack[-1].kind is CallKind.BUILTIN:
                    calls.call_ends()
                instruction = opname[frame.f_code.co_code[frame.f_lasti]]
                # The hook is given None both for that result and for an exception.
                raised = argument is None and instruction not in _RETURNS
                calls.call_ends(raised, instruction in _YIELDS)
        elif event == "c_call":
            if top.kind is CallKind.FRAME:
                calls.builtin_starts(frame, argument)
        elif top.kind is CallKind.BUILTIN:
            calls.call_ends()

    def _log_collections(self, top: OpenCall) -> None:
        """Those that have ended since the last event, outside the hook."""
        times, log, start = self._collections, self._log, 0
        for moment in times[:]:
            if moment > 0:
                start = moment
            elif -moment > log.resumed_at and not top.is_opaque:
                self.calls.collection_ran(max(start, log.resumed_at), -moment)
        times.clear()

    def _on_first_event_after_loss(self, frame: FrameType, event: str, argument: Any) -> None:
        self._set_hook(None)
        self._take_back_hooks()
        if sys.getprofile():
            self._on_event(frame, event, argument)

    def _on_new_frame(self, _frame: FrameType, _event: str, _argument: object) -> None:
        """Python sends no line without this."""
        if sys.getprofile() is None:
            self._take_back_hooks()

    def _on_line(self, frame: FrameType, event: str, _argument: object) -> None:
        log, top = self._log, self.calls.stack[-1]
        if event == "line" and not log.stopped_at and frame is top.frame:
            try:
                now = log.stopped_at = log.ticks()
                if self._collections:
                    self._log_collections(top)
                log.events.append((now, now - log.paused, "line", (frame.f_lineno or 0,)))
                if now > self.due_at:
                    self._is_at_work = True
                    log.shielded(self.overdue, event)
            except Exception as error:
                if not self._listener.handles_error(error):
                    raise
            finally:
                self._is_at_work = False
                log.resume()

    def _lend_hook(self) -> None:
        """Older releases of torch fail if their tracer takes the place of another hook."""
        profiler, self.calls.wants_hook = self.calls.wants_hook, None
        self._borrower = profiler, profiler.kineto_results
        self._journal.note(_LOST_HOOK)
        self._leave_stack(True)
        self._set_hook(None)
        gc.callbacks.remove(self._on_collection)

    def _hook_is_lent(self) -> bool:
        if self._borrower and self._borrower[0].kineto_results is not self._borrower[1]:
            self._borrower = None
        return self._borrower is not None

    def _take_back_hooks(self) -> None:
        """Python drops a hook that raises, or that has no room left on the stack."""
        try:
            if (
                self.on
                and self.core.is_own_thread
                and not (self._is_at_work or self._hook_is_lent())
            ):
                if not self._is_interrupted:
                    self._journal.note(_LOST_HOOK)
                self._is_interrupted = False
                self._leave_stack(False)
                if self.calls.on_line and sys.gettrace() is None:
                    sys.settrace(self._on_new_frame)
                self._set_hook(self._on_event)
                if self._on_collection not in gc.callbacks:
                    gc.callbacks.append(self._on_collection)
        except RecursionError:
            pass  # a later collection or call tries again

    def _leave_stack(self, has_run_until_now: bool) -> None:
        if has_run_until_now:
            self._log.add("advance")
        is_hidden = self.calls.stack[-1].kind is CallKind.HIDDEN
        self._log.add("restart", self._log.now())
        self.calls.forget_stack()
        self._collections.clear()
        self._knows_frames = False
        if is_hidden:
            self._log.resume()
