"""The fallback's open calls. It logs them and tells the listener, as python_events.h does."""

import sys
from collections.abc import Callable
from enum import Enum
from types import CodeType, FrameType, MethodDescriptorType
from typing import Any

from hotstep.model import torch_names
from hotstep.model.frames import Kind, Phase
from hotstep.model.phases import BEGUN_BY_KIND, phase_under
from hotstep.record.classify.objects import attributes
from hotstep.record.classify.roles import Author, Role
from hotstep.record.collector.fallback.event_log import EventLog
from hotstep.record.collector.interface import Listening
from hotstep.record.spool.records import Symbol

_MOST_SYMBOLS = 50_000
_STAR_ARGUMENTS, _SUSPENDS = 0x4 | 0x8, 0x20 | 0x80 | 0x200  # flags of code, as in `inspect`
# Handed down to callees.
_IN_SET_UP, _IN_MODULE, _IN_CALL, _IN_OPTIMIZER_STEP = 1, 2, 4, 8
_OPAQUE_OR_OURS = {
    *(Role.IMPORT, Role.TORCH_IMPORT, Role.COMPILE, Role.COMPILER_VISIT),
    *(Role.HIDDEN, Role.GATEWAY, Role.ENTRANCE),
}
_OF_MODULES = (Role.METHOD, Role.MODULE_CALL, Role.SET_UP, Role.MODULE_INIT, Role.SEQUENCE_FORWARD)
_LABELS = (torch_names.LABEL_OPENS, torch_names.LABEL_CLOSES)
_COLLECTION, _COMPILATION = (
    Symbol(Kind.GC, "garbage collection"),
    Symbol(Kind.COMPILE, "compilation"),
)


class CallKind(Enum):
    FRAME = 0
    BUILTIN = 1
    UNSEEN = 2  # hotstep's own, but it calls the program
    OPAQUE = 3  # one node for all that it calls
    IMPORT = 4  # the same, but for the bodies of the user's modules
    HIDDEN = 5  # hotstep's own, for which the clock stands still


class OpenCall:
    """A call that is in progress."""

    __slots__ = ("at_return", "flags", "frame", "is_opaque", "kind", "module", "phase")

    def __init__(self, frame: FrameType | None, kind: CallKind, caller: "OpenCall | None") -> None:
        self.frame, self.kind = frame, kind
        self.is_opaque = (
            kind is CallKind.OPAQUE or kind is CallKind.IMPORT or kind is CallKind.HIDDEN
        )
        self.flags: int = caller.flags if caller else 0
        self.phase: int = caller.phase if caller else Phase.OTHER
        self.module: int = caller.module if caller else 0  # by identity
        self.at_return: Callable[[FrameType, bool], None] | None = None


class CallStack:
    """Follows one thread. Its methods run with the log's clock stopped."""

    def __init__(self, listener: Listening, log: EventLog) -> None:
        self._listener, self._log, self._add = listener, log, log.add
        self.stack = [OpenCall(None, CallKind.UNSEEN, None)]
        self.module_type: type | tuple[()] = ()
        self.on_line: Any = None  # the trace function for own code, once there are operators
        self.wants_hook: Any = None  # a profiler of the program's that is about to take it
        self.calls = self._labels = 0
        self._has_run_module = self._wants_batch_size = False
        self._functions: dict[int, tuple[Symbol, CodeType]] = {}  # the code keeps its id its own
        self._builtins: dict[tuple[object, ...], Symbol] = {}
        self._torch_labels: dict[int, int] = {}

    def forget_stack(self) -> None:
        for entry in self.stack:
            if entry.frame and self.on_line and entry.frame.f_trace == self.on_line:
                entry.frame.f_trace = None
        del self.stack[1:]
        self._log.enter_phase(Phase.OTHER)

    def push_running_frames(self, innermost: FrameType | None) -> None:
        """Puts the frames that are already running on the stack."""
        self.forget_stack()
        self._add("suspend_stack")
        frames: list[tuple[FrameType, int]] = []
        while innermost and not (frames and frames[-1][1] == Role.ENTRANCE):
            frames.append((innermost, self._symbol_of(innermost.f_code).role))
            innermost = innermost.f_back
        gateways = [
            i for i, (_, role) in enumerate(frames) if role in (Role.GATEWAY, Role.ENTRANCE)
        ]
        for index, (frame, role) in reversed(list(enumerate(frames))):
            if self.stack[-1].is_opaque:
                break
            # Our own frames hide what they call, unless they have handed control to the program.
            if role == Role.HIDDEN and gateways and gateways[0] < index:
                self._push_unseen(frame, CallKind.UNSEEN)
            else:
                self.function_starts(frame, False)

    def follow_lines(self, on_line: object) -> None:
        """`a * b` raises no call event, so own code has to tell each line that it reaches."""
        self.on_line = on_line
        for entry in self.stack:
            if entry.kind is CallKind.FRAME and entry.frame:
                self._trace(entry.frame, self._symbol_of(entry.frame.f_code).author)

    def function_starts(self, frame: FrameType, live: bool) -> None:
        code = frame.f_code
        known = self._functions.get(id(code))
        symbol = known[0] if known else self._symbol_of(code)
        line, caller, role = self._line(), self.stack[-1], symbol.role
        if role in _OPAQUE_OR_OURS:
            return self._special_starts(frame, role, line, live)
        entry, module = OpenCall(frame, CallKind.FRAME, caller), None
        if role or symbol.begins is not None:
            module = self._takes_role(entry, frame, symbol, live)
        self.stack.append(entry)
        self._add("function", symbol, line, live, module, id(frame))
        if symbol.author:
            self._trace(frame, symbol.author)
        elif live and code.co_qualname in _LABELS:
            self._torch_label(entry, frame)
        if not live:
            self._add("line", frame.f_lineno or 0)

    def is_recorded_module_body(self, frame: FrameType) -> bool:
        """Inside an import only module bodies matter: torch's, and the user's own."""
        symbol = self._symbol_of(frame.f_code)
        if symbol.role == Role.TORCH_IMPORT:
            self._push_unseen(frame, CallKind.OPAQUE).at_return = self._torch_imported
        is_users = symbol.author == Author.USER and not symbol.file.startswith("<")
        return is_users and self.stack[-1].kind is CallKind.IMPORT

    def builtin_starts(self, frame: FrameType, function: Any) -> None:
        key = id(type(function.__self__)), function.__name__, function.__module__
        if (symbol := self._builtins.get(key)) is None:
            symbol = Symbol(Kind.BUILTIN, _builtin_name(function))
            if len(self._builtins) < _MOST_SYMBOLS:
                self._builtins[key] = symbol
        self.calls += 1
        self.stack.append(OpenCall(frame, CallKind.BUILTIN, self.stack[-1]))
        self._add("builtin", symbol, frame.f_lineno or 0)

    def collection_ran(self, start: int, stop: int) -> None:
        log, began = self._log, (_COLLECTION, self._line(), True)
        log.events.append((start, start - log.paused, "opaque", began))
        log.events.append((stop, stop - log.paused, "leave", ()))

    def call_ends(self, raised: bool = False, is_yield: bool = False) -> None:
        entry = self.stack.pop()
        is_yield = is_yield and bool(entry.frame and entry.frame.f_code.co_flags & _SUSPENDS)
        self._add("suspend" if is_yield and not _yields_to_with_block(entry.frame) else "leave")
        if entry.phase != self.stack[-1].phase:
            self._log.enter_phase(self.stack[-1].phase)
        if entry.at_return and entry.frame:
            entry.at_return(entry.frame, raised)

    def open_label(self, name: str) -> int:
        self._labels += 1
        name = torch_names.ANY_PROFILER_STEP if name.startswith(torch_names.PROFILER_STEP) else name
        self._add("open_label", Symbol(Kind.LABEL, name), self._labels, self._line())
        return self._labels

    def _line(self) -> int:
        for entry in reversed(self.stack):
            if entry.kind is CallKind.FRAME:
                return (entry.frame and entry.frame.f_lineno) or 0
        return 0

    def _trace(self, frame: FrameType, author: int) -> None:
        if author and self.on_line and frame.f_trace is None:
            frame.f_trace = self.on_line

    def _symbol_of(self, code: CodeType) -> Symbol:
        if known := self._functions.get(id(code)):
            return known[0]
        role, author, begins = self._notify(self._listener.classify, code).to_bytes(3, "little")
        if len(self._functions) >= _MOST_SYMBOLS and role <= Role.METHOD:
            return Symbol(Kind.PYTHON, "(other functions)", author=author)
        # Reading a frame's `self` writes its closure back, over what another thread put there.
        if role in (Role.METHOD, Role.SET_UP) and set(code.co_freevars) - {"__class__"}:
            role = Role.PLAIN
        place = code.co_qualname, code.co_filename, code.co_firstlineno
        symbol = Symbol(Kind.PYTHON, *place, role, author, begins if begins < len(Phase) else None)
        self._functions[id(code)] = symbol, code
        return symbol

    def _notify(self, method: Callable[..., Any], *arguments: object) -> Any:
        return self._log.shielded(method, *arguments)

    def _push_unseen(self, frame: FrameType | None, kind: CallKind) -> OpenCall:
        self.stack.append(entry := OpenCall(frame, kind, self.stack[-1]))
        self._add("unseen", entry.is_opaque, id(frame))
        return entry

    def _special_starts(self, frame: FrameType, role: int, line: int, live: bool) -> None:
        if role == Role.HIDDEN:
            self._push_unseen(frame, CallKind.HIDDEN)
            return
        if role in (Role.GATEWAY, Role.ENTRANCE) or (role == Role.IMPORT and not live):
            self._push_unseen(frame, CallKind.UNSEEN)
            return
        compiles = role in (Role.COMPILE, Role.COMPILER_VISIT)
        entry = OpenCall(frame, CallKind.OPAQUE if compiles else CallKind.IMPORT, self.stack[-1])
        symbol = Symbol(Kind.IMPORT, "import torch")
        if compiles:
            symbol, began = _COMPILATION, self._log.now()
            entry.at_return = lambda *_: self._compiler_returned(role, line, began)
            entry.phase = phase_under(entry.phase, BEGUN_BY_KIND[Kind.COMPILE])
            self._log.enter_phase(entry.phase)
        elif role == Role.TORCH_IMPORT:
            entry.at_return = self._torch_imported
        else:
            symbol = Symbol(Kind.IMPORT, f"import {_arguments(frame)[0]}")
            entry.at_return = None if self._has_run_module else self._set_up_continues
        self.stack.append(entry)
        self._add("opaque", symbol, line, not compiles)

    def _takes_role(
        self, entry: OpenCall, frame: FrameType, symbol: Symbol, live: bool
    ) -> int | None:
        """The number of the module that the frame enters, if it does."""
        outer, role, module, listener = entry.phase, symbol.role, None, self._listener
        entry.phase = phase_under(outer, symbol.begins)
        if role in _OF_MODULES:
            module = self._method_starts(entry, frame, role, live)
        elif not live:
            pass
        elif role == Role.DATA and entry.phase != outer:
            self._notify(listener.batch_begins)
        elif role == Role.BACKWARD and entry.phase != outer:
            self._log.backward_begins()
            self._notify(listener.backward_begins, _arguments(frame))
            entry.at_return = self._backward_returns
        elif role == Role.OPTIMIZER_STEP and not entry.flags & _IN_OPTIMIZER_STEP:
            entry.flags |= _IN_OPTIMIZER_STEP
            entry.at_return = self._optimizer_stepped
        elif role == Role.OPTIMIZER_INIT:
            self._notify(listener.optimizer_made)
            entry.at_return = self._set_up_continues
        elif role == Role.OTHER_PROFILER and listener.wants_hook(_arguments(frame)):
            self.wants_hook = _arguments(frame)[0]
        if entry.phase != outer:
            self._log.enter_phase(entry.phase)
        return module

    def _method_starts(
        self, entry: OpenCall, frame: FrameType, role: int, live: bool
    ) -> int | None:
        if role in (Role.METHOD, Role.SEQUENCE_FORWARD) and entry.flags & _IN_SET_UP:
            return None
        own = frame.f_locals.get(frame.f_code.co_varnames[0])
        if not issubclass(type(own), self.module_type):
            return None
        if live and role == Role.MODULE_INIT:
            self._notify(self._listener.module_made, own)
        elif live and role == Role.SEQUENCE_FORWARD and self._wants_batch_size:
            self._wants_batch_size = False
            self._notify(self._listener.sequence_enters, _arguments(frame))
        if role in (Role.SET_UP, Role.MODULE_INIT):
            entry.flags |= _IN_SET_UP if live else 0
        elif role == Role.MODULE_CALL or id(own) != entry.module:
            return self._enters_module(entry, frame, own, role == Role.MODULE_CALL, live)
        return None

    def _enters_module(
        self, entry: OpenCall, frame: FrameType, module: object, is_call: bool, live: bool
    ) -> int | None:
        number: int = self._notify(self._listener.identify, module)
        if number < 0:
            return None
        entry.module, entry.phase = id(module), phase_under(entry.phase, Phase.FORWARD)
        outermost = not entry.flags & (_IN_SET_UP | (_IN_CALL if is_call else _IN_MODULE))
        if live and outermost and entry.phase == Phase.FORWARD:
            is_first = not entry.flags & _IN_MODULE
            entry.flags |= _IN_MODULE | (_IN_CALL if is_call else 0)
            entry.at_return, self._has_run_module = self._module_returns, True
            callers = [call.frame for call in self.stack if call.frame]
            site = hash(tuple((id(caller.f_code), caller.f_lasti) for caller in callers))
            facts = _arguments(frame), id(frame.f_code), site, is_call, is_first, self.calls
            self._wants_batch_size = self._notify(self._listener.module_enters, *facts)
            if is_call and sys.modules["torch"].is_grad_enabled():
                self._log.forward_begins()
        return number

    def _torch_label(self, entry: OpenCall, frame: FrameType) -> None:
        label = frame.f_locals.get("self")
        if frame.f_code.co_name == "__exit__":
            return self._add("close_label", self._torch_labels.pop(id(label), 0))
        identity, name = id(label), str(attributes(label).get("name", ""))

        def opens(_frame: FrameType, _raised: bool) -> None:
            self._torch_labels[identity] = self.open_label(name)

        entry.at_return = opens

    def _module_returns(self, _frame: FrameType, raised: bool) -> None:
        # Operators are not known until the window closes, so any call at all counts as work.
        self._notify(self._listener.module_returns, raised, self.calls + 1)

    def _backward_returns(self, _frame: FrameType, _raised: bool) -> None:
        self._log.after_training = self._log.clocks(False)

    def _compiler_returned(self, role: int, line: int, began: int) -> None:
        self._log.leave_out_of_forward(self._log.now() - began)
        if self._notify(self._listener.compiler_returned) or role == Role.COMPILE:
            self._log.compilations += 1
            self._add("opaque", _COMPILATION, line, True)
            self._add("leave")

    def _optimizer_stepped(self, frame: FrameType, raised: bool) -> None:
        if not raised:
            self._notify(self._listener.optimizer_stepped, _arguments(frame))

    def _torch_imported(self, _frame: FrameType, raised: bool) -> None:
        if not raised:
            self._notify(self._listener.torch_imported)

    def _set_up_continues(self, _frame: FrameType, _raised: bool) -> None:
        self._notify(self._listener.set_up_continues)


def _yields_to_with_block(frame: FrameType | None) -> bool:
    """A generator that contextlib drives yields to the body of a `with`, which its labels cover."""
    name = frame.f_back.f_code.co_qualname if frame and frame.f_back else ""
    return "GeneratorContextManager" in name and name.endswith("enter__")


def _arguments(frame: FrameType) -> tuple[Any, ...]:
    code, values = frame.f_code, frame.f_locals
    gathered = (code.co_flags & _STAR_ARGUMENTS).bit_count()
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
