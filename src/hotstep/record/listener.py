"""What the native collector calls: questions about the program, and news of its steps."""

import signal
import threading
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any

from hotstep.record import forward_passes
from hotstep.record.generated import is_generated
from hotstep.record.module_census import ModuleCensus
from hotstep.record.probe import Probe
from hotstep.record.roles import Author, Role, author_of, role_of
from hotstep.record.sources import Sources
from hotstep.record.steps import StepFinder

_THREAD_NAMES = 64


class Listener:
    """Its methods run with the program's clock stopped, and nothing in them is recorded."""

    steps: StepFinder
    optimizer_appears: Callable[[CodeType], None]  # just before its first step runs

    def __init__(
        self,
        census: ModuleCensus,
        sources: Sources,
        probes: list[Probe],
        torch_imported: Callable[[], None],
        fail: Callable[[BaseException], None],
    ) -> None:
        self._census, self._sources, self._probes, self._fail = census, sources, probes, fail
        self.torch_imported = torch_imported
        self.hears_optimizers = True
        self._thread_names: set[str] = set()

    def classify(self, code: CodeType) -> int:
        author = author_of(code.co_filename)
        if author == Author.USER:
            self._sources.read(code.co_filename)
        role = role_of(code)
        if role == Role.OPTIMIZER_STEP:
            self.optimizer_appears(code)
        return role << 2 | author

    def identify(self, module: object) -> int | None:
        return -1 if is_generated(module) else self._census.identify(module).number

    def thread_name(self) -> str | None:
        # current_thread() would register a dummy for a thread that Python did not start.
        thread = threading._active.get(threading.get_ident())  # type: ignore[attr-defined]
        if thread is None:
            return None
        if thread.name not in self._thread_names and len(self._thread_names) >= _THREAD_NAMES:
            return "(other threads)"
        self._thread_names.add(thread.name)
        return str(thread.name)

    def set_up_continues(self) -> None:
        self.steps.set_up_continues()

    def batch_begins(self) -> None:
        self.steps.batch_begins()

    def module_enters(
        self, arguments: tuple[Any, ...], method: int, is_call: int, operators: int
    ) -> None:
        known = self._census.identify(arguments[0])
        if is_call:
            self._census.refresh(known, arguments[0])
        forward = forward_passes.describe(
            arguments, known.number or 0, method, bool(is_call), known.has_parameters
        )
        self.steps.forward_begins(forward, operators)

    def module_returns(self, raised: int, operators: int) -> None:
        self.steps.forward_ends(bool(raised), operators)

    def backward_begins(self, arguments: tuple[Any, ...]) -> None:
        self.steps.backward_begins()
        for probe in self._probes:
            probe.backward_begins(arguments)

    def compiler_returned(self) -> int:
        return sum(probe.compiler_returned() for probe in self._probes)

    def optimizer_stepped(self, arguments: tuple[Any, ...]) -> None:
        if self.hears_optimizers:
            positional, _keywords = arguments
            self.steps.optimizer_stepped(positional[0])

    def wants_hook(self, arguments: tuple[Any, ...]) -> bool:
        """Whether the torch profiler that is about to start traces Python."""
        return bool(getattr(arguments[0], "with_stack", False))

    def takes_blame(self, error: BaseException) -> bool:
        """Whether an error in one of these methods is ours. If not, the program gets it."""
        if not isinstance(error, Exception) or came_from_signal_handler(error):
            return False
        self._fail(error)
        return True


def came_from_signal_handler(error: Exception) -> bool:
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    handlers = [getattr(handler, "func", handler) for handler in handlers]  # functools.partial
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
