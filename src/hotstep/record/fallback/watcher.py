"""The profile hook, as native/python_events.h: writes the diary, and tells the listener."""

import inspect
import sys
from collections.abc import Callable
from enum import Enum
from types import CodeType, FrameType, MethodDescriptorType
from typing import Any

from hotstep.model.frames import Kind, Phase
from hotstep.record.fallback.diary import Diary
from hotstep.record.fallback.replay import Replay
from hotstep.record.fallback.tree import phase_under
from hotstep.record.listener import Listener
from hotstep.record.roles import Author, Role

# Handed down to callees.
_IN_SET_UP, _IN_MODULE, _IN_CALL, _IN_OPTIMIZER_STEP = 1, 2, 4, 8
_PHASES = {
    Role.DATA: Phase.DATA,
    Role.BACKWARD: Phase.BACKWARD,
    Role.OPTIMIZER_STEP: Phase.OPTIMIZER,
    Role.OPTIMIZER_OTHER: Phase.OPTIMIZER,
}
_FOLDED_OR_OURS = {
    *(Role.IMPORT, Role.TORCH_IMPORT, Role.COMPILE, Role.COMPILER_VISIT),
    *(Role.HIDDEN, Role.GATEWAY, Role.ENTRANCE),
}
_LABELS = ("record_function.__enter__", "record_function.__exit__")


class Sight(Enum):
    FRAME = 0
    BUILTIN = 1
    UNSEEN = 2  # hotstep's own, but it calls the program
    WHOLE = 3  # one node for all that it calls
    IMPORT = 4  # the same, but for the bodies of the user's modules
    HIDDEN = 5  # hotstep's own, for which the clock stands still


class Open:
    """A call that is in progress."""

    __slots__ = ("at_return", "flags", "frame", "module", "mutes", "phase", "sight")

    def __init__(self, frame: FrameType | None, sight: Sight, caller: "Open | None") -> None:
        self.frame, self.sight = frame, sight
        self.mutes = sight is Sight.WHOLE or sight is Sight.IMPORT or sight is Sight.HIDDEN
        self.flags: int = caller.flags if caller else 0
        self.phase: int = caller.phase if caller else Phase.OTHER
        self.module: int = caller.module if caller else 0  # by identity
        self.at_return: Callable[[FrameType, bool], None] | None = None


class Watcher:
    """Follows one thread. Its methods run with the diary's clock stopped."""

    def __init__(self, listener: Listener, diary: Diary, replay: Replay) -> None:
        self._listener, self._diary, self._write = listener, diary, diary.write
        self._track, self._symbols = replay.track, replay.tree.symbols
        self.stack = [Open(None, Sight.UNSEEN, None)]
        self.module_type: type | tuple[()] = ()
        self.on_line: Any = None  # the trace function for own code, once there are operators
        self.wants_hook: Any = None  # a profiler of the program's that is about to take it
        self.calls = self._labels = 0
        self._has_run_module = False
        self._functions: dict[int, tuple[int, Role, Author, CodeType]] = {}
        self._builtins: dict[tuple[object, ...], int] = {}
        self._torch_labels: dict[int, int] = {}

    def forget_stack(self) -> None:
        for entry in self.stack:
            if entry.frame and self.on_line and entry.frame.f_trace == self.on_line:
                entry.frame.f_trace = None
        del self.stack[1:]
        self._diary.enter_phase(Phase.OTHER)

    def seed(self, innermost: FrameType | None) -> None:
        """Puts the frames that are already running on the stack."""
        self.forget_stack()
        self._write(self._track.restart, self._diary.now())
        frames: list[tuple[FrameType, Role]] = []
        while innermost and not (frames and frames[-1][1] == Role.ENTRANCE):
            frames.append((innermost, self._known(innermost.f_code)[1]))
            innermost = innermost.f_back
        doors = [i for i, (_, role) in enumerate(frames) if role in (Role.GATEWAY, Role.ENTRANCE)]
        for index, (frame, role) in reversed(list(enumerate(frames))):
            if self.stack[-1].mutes:
                break
            # Our own frames hide what they call, unless they have handed control to the program.
            if role == Role.HIDDEN and doors and doors[0] < index:
                self._push_unseen(frame, Sight.UNSEEN)
            else:
                self.function_starts(frame, False)

    def follow_lines(self, on_line: object) -> None:
        """`a * b` raises no call event, so own code has to tell each line that it reaches."""
        self.on_line = on_line
        for entry in self.stack:
            if entry.sight is Sight.FRAME and entry.frame:
                self._trace(entry.frame, self._known(entry.frame.f_code)[2])

    def function_starts(self, frame: FrameType, live: bool) -> None:
        symbol, role, author, code = self._functions.get(id(frame.f_code)) or self._known(
            frame.f_code
        )
        line, caller = self._line(), self.stack[-1]
        if role in _FOLDED_OR_OURS:
            return self._special_starts(frame, role, line, live)
        entry, module = Open(frame, Sight.FRAME, caller), None
        if role:
            module = self._takes_role(entry, frame, role, live)
        self.stack.append(entry)
        self._write(self._track.function, symbol, line, live, _PHASES.get(role), module)
        if author:
            self._trace(frame, author)
        elif code.co_qualname in _LABELS and live:
            self._torch_label(entry, frame)
        if not live:
            self._write(self._track.line, frame.f_lineno or 0)

    def surfaces(self, frame: FrameType) -> bool:
        """Inside an import only module bodies matter: torch's, and the user's own."""
        _, role, author, code = self._known(frame.f_code)
        if role == Role.TORCH_IMPORT:
            self._push_unseen(frame, Sight.WHOLE).at_return = self._torch_imported
        is_users = author == Author.USER and not code.co_filename.startswith("<")
        return is_users and self.stack[-1].sight is Sight.IMPORT

    def builtin_starts(self, frame: FrameType, function: Any) -> None:
        key = type(function.__self__), function.__name__, function.__module__
        if (symbol := self._builtins.get(key)) is None:
            symbol = self._symbols.named(Kind.BUILTIN, _builtin_name(function))
            if not self._symbols.is_full:
                self._builtins[key] = symbol
        self.calls += 1
        self.stack.append(Open(frame, Sight.BUILTIN, self.stack[-1]))
        self._write(self._track.builtin, symbol, frame.f_lineno or 0)

    def collection_starts(self) -> None:
        symbol = self._symbols.named(Kind.GC, "garbage collection")
        self._write(self._track.whole, symbol, Kind.GC, self._line(), True)
        self.stack.append(Open(None, Sight.WHOLE, self.stack[-1]))

    def call_ends(self, raised: bool = False) -> None:
        entry = self.stack.pop()
        self._write(self._track.leave)
        if entry.phase != self.stack[-1].phase:
            self._diary.enter_phase(self.stack[-1].phase)
        if entry.at_return and entry.frame:
            entry.at_return(entry.frame, raised)

    def open_label(self, name: str) -> int:
        self._labels += 1
        name = "ProfilerStep*" if name.startswith("ProfilerStep#") else name
        self._write(
            self._track.open_label,
            self._symbols.named(Kind.LABEL, name),
            self._labels,
            self._line(),
        )
        return self._labels

    def close_label(self, number: int) -> None:
        self._write(self._track.close_label, number)

    def hide(self, frame: FrameType | None) -> None:
        self._push_unseen(frame, Sight.HIDDEN)

    def _line(self) -> int:
        for entry in reversed(self.stack):
            if entry.sight is Sight.FRAME:
                return (entry.frame and entry.frame.f_lineno) or 0
        return 0

    def _trace(self, frame: FrameType, author: Author) -> None:
        if author and self.on_line and frame.f_trace is None:
            frame.f_trace = self.on_line

    def _known(self, code: CodeType) -> tuple[int, Role, Author, CodeType]:
        if known := self._functions.get(id(code)):
            return known
        both = self._tell(self._listener.classify, code)
        role, author = Role(both >> 2), Author(both & 3)
        if self._symbols.is_full and role <= Role.METHOD:
            return self._symbols.named(Kind.PYTHON, "(other functions)"), Role.PLAIN, author, code
        # Reading a frame's `self` writes its closure back, over what another thread put there.
        if role in (Role.METHOD, Role.SET_UP) and set(code.co_freevars) - {"__class__"}:
            role = Role.PLAIN
        self._functions[id(code)] = self._symbols.of_code(code), role, author, code
        return self._functions[id(code)]

    def _tell(self, method: Callable[..., Any], *arguments: object) -> Any:
        return self._diary.shielded(method, *arguments)

    def _push_unseen(self, frame: FrameType | None, sight: Sight) -> Open:
        self.stack.append(entry := Open(frame, sight, self.stack[-1]))
        self._write(self._track.unseen, entry.mutes)
        return entry

    def _special_starts(self, frame: FrameType, role: Role, line: int, live: bool) -> None:
        if role == Role.HIDDEN:
            return self.hide(frame)
        if role in (Role.GATEWAY, Role.ENTRANCE) or (role == Role.IMPORT and not live):
            self._push_unseen(frame, Sight.UNSEEN)
            return
        compiles = role in (Role.COMPILE, Role.COMPILER_VISIT)
        entry = Open(frame, Sight.WHOLE if compiles else Sight.IMPORT, self.stack[-1])
        kind, name = Kind.IMPORT, "import torch"
        if compiles:
            kind, name = Kind.COMPILE, "compilation"
            symbol, began = self._symbols.named(kind, name), self._diary.now()
            entry.at_return = lambda *_: self._compiler_returned(role, symbol, line, began)
        elif role == Role.TORCH_IMPORT:
            entry.at_return = self._torch_imported
        else:
            name = f"import {_arguments(frame)[0]}"
            entry.at_return = None if self._has_run_module else self._set_up_continues
        self.stack.append(entry)
        self._write(self._track.whole, self._symbols.named(kind, name), kind, line, not compiles)

    def _takes_role(self, entry: Open, frame: FrameType, role: Role, live: bool) -> int | None:
        """The number of the module that the frame enters, if it does."""
        outer, module = entry.phase, None
        if role <= Role.SET_UP:
            if role == Role.METHOD and entry.flags & _IN_SET_UP:
                return None
            own = frame.f_locals.get(frame.f_code.co_varnames[0])
            if not issubclass(type(own), self.module_type):
                return None
            if role == Role.SET_UP:
                entry.flags |= _IN_SET_UP * live
            elif role == Role.MODULE_CALL or id(own) != entry.module:
                module = self._enters_module(entry, frame, own, role == Role.MODULE_CALL, live)
        else:
            entry.phase = phase_under(outer, _PHASES.get(role))
        if live and entry.phase != outer and role == Role.DATA:
            self._tell(self._listener.batch_begins)
        elif live and entry.phase != outer and role == Role.BACKWARD:
            self._diary.backward_begins()
            self._tell(self._listener.backward_begins, _arguments(frame))
        elif live and role == Role.OPTIMIZER_STEP and not entry.flags & _IN_OPTIMIZER_STEP:
            entry.flags |= _IN_OPTIMIZER_STEP
            entry.at_return = self._optimizer_stepped
        elif live and role == Role.OPTIMIZER_INIT:
            entry.at_return = self._set_up_continues
        elif live and role == Role.OTHER_PROFILER and self._listener.wants_hook(_arguments(frame)):
            self.wants_hook = _arguments(frame)[0]
        if entry.phase != outer:
            self._diary.enter_phase(entry.phase)
        return module

    def _enters_module(
        self, entry: Open, frame: FrameType, module: object, is_call: bool, live: bool
    ) -> int | None:
        number: int | None = self._tell(self._listener.identify, module)
        if number is None or number < 0:
            return None
        entry.module, entry.phase = id(module), phase_under(entry.phase, Phase.FORWARD)
        outermost = not entry.flags & (_IN_SET_UP | (_IN_CALL if is_call else _IN_MODULE))
        if live and outermost and entry.phase == Phase.FORWARD:
            entry.flags |= _IN_MODULE | _IN_CALL * is_call
            method = self._known(frame.f_code)[0]
            entry.at_return, self._has_run_module = self._module_returns, True
            self._tell(self._listener.module_enters, _arguments(frame), method, is_call, self.calls)
            if is_call and sys.modules["torch"].is_grad_enabled():
                self._diary.forward_begins()
        return number

    def _torch_label(self, entry: Open, frame: FrameType) -> None:
        label = frame.f_locals.get("self")
        if frame.f_code.co_name == "__exit__":
            return self.close_label(self._torch_labels.pop(id(label), 0))
        identity, name = id(label), str(getattr(label, "name", ""))

        def opens(_frame: FrameType, _raised: bool) -> None:
            self._torch_labels[identity] = self.open_label(name)

        entry.at_return = opens

    def _module_returns(self, _frame: FrameType, raised: bool) -> None:
        # Operators are not known until the window closes, so any call at all counts as work.
        self._tell(self._listener.module_returns, raised, self.calls + 1)

    def _compiler_returned(self, role: Role, symbol: int, line: int, began: int) -> None:
        self._diary.leave_out_of_forward(self._diary.now() - began)
        if self._tell(self._listener.compiler_returned) or role == Role.COMPILE:
            self._diary.compilations += 1
            self._write(self._track.whole, symbol, Kind.COMPILE, line, True)
            self._write(self._track.leave)

    def _optimizer_stepped(self, frame: FrameType, raised: bool) -> None:
        if not raised:
            self._tell(self._listener.optimizer_stepped, _arguments(frame))

    def _torch_imported(self, _frame: FrameType, raised: bool) -> None:
        if not raised:
            self._tell(self._listener.torch_imported)

    def _set_up_continues(self, _frame: FrameType, _raised: bool) -> None:
        self._tell(self._listener.set_up_continues)


def _arguments(frame: FrameType) -> tuple[Any, ...]:
    code, values = frame.f_code, frame.f_locals
    gathered = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    count = code.co_argcount + code.co_kwonlyargcount + gathered
    return tuple(values.get(name) for name in code.co_varnames[:count])


def _builtin_name(function: Any) -> str:
    """As cProfile names it."""
    name, module = function.__name__, function.__module__
    prefix = f"{module}." if isinstance(module, str) else ""
    if function.__self__ is None:
        return f"<built-in method {prefix}{name}>"
    for base in type(function.__self__).__mro__:
        if isinstance(found := vars(base).get(name), MethodDescriptorType):
            return repr(found)
    return f"<built-in method {prefix}{name}>"
