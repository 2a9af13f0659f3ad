"""`hotstep.profile()`."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from hotstep.errors import HotstepError
from hotstep.record import environment
from hotstep.record.classify.roles import Role, mark
from hotstep.record.options import Options, StepRange, step_bounds
from hotstep.record.processes import shadowing
from hotstep.record.processes.session import Session
from hotstep.record.recorder import is_stop_after
from hotstep.record.spool.destination import Destination
from hotstep.record.spool.requests import Request

if TYPE_CHECKING:
    from hotstep.api.result import Profile

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Recording:
    """Records a `with` block, or each call of the function that it decorates."""

    def __init__(self, options: Options, output: str | None) -> None:
        self._options, self._output = options, output
        self._session: Session | None = None
        self._result: Profile | None = None
        self._title = ""

    @property
    def result(self) -> "Profile":
        """The profile of the last block or call."""
        if self._result is None:
            raise HotstepError("there is no result yet; read it after the `with` block has ended")
        return self._result

    def __enter__(self) -> "Recording":
        destination = Destination(self._output) if self._output else None
        if destination:
            destination.set_rank(*environment.rank_and_world_size())
            destination.check()
        title = self._title or os.path.basename(sys._getframe(1).f_code.co_filename)
        session = Session(self._options, title, destination)
        session.start()
        self._session = session
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        session, self._session = self._session, None
        if session is not None and session.is_live:
            self._result = None
            reply = session.finish(error, Request(wants_profile=True))
            if profile := reply.profile:
                with shadowing.real_modules():
                    from hotstep.api.in_notebook import in_a_notebook
                    from hotstep.api.result import Profile

                shell = getattr(sys.modules.get("IPython"), "get_ipython", bool)()
                profile = in_a_notebook(profile, shell, {}) if shell else profile
                self._result = Profile(profile, reply.saved_as or ())
                if shell and reply.saved_as and session.destination:
                    session.destination.set_rank(profile.run.rank, profile.run.world_size)
                    with contextlib.suppress(HotstepError):  # it is saved, under the cells' files
                        self._result.save(session.destination.path)
        return is_stop_after(error) or None

    def __call__(self, function: _Function) -> _Function:
        """Each call prints its summary, and leaves its profile in the function's `result`."""
        self._title = getattr(function, "__qualname__", "")

        def called(*arguments: Any, **keywords: Any) -> Any:
            with _Call(self, wrapper):
                return function(*arguments, **keywords)

        async def awaited(*arguments: Any, **keywords: Any) -> Any:
            with _Call(self, wrapper):
                return await function(*arguments, **keywords)

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise HotstepError(
                f"{self._title} is a generator, so calling it runs nothing; "
                "put `with hotstep.profile():` around the loop that uses it"
            )
        wrapper = awaited if inspect.iscoroutinefunction(function) else called
        mark(wrapper, Role.GATEWAY)
        functools.update_wrapper(wrapper, function)
        return cast(_Function, wrapper)


class _Call:
    """Records one call of a decorated function, unless it is a recursive one."""

    def __init__(self, recording: Recording, wrapper: Any) -> None:
        self._recording, self._wrapper = recording, wrapper
        self._is_outermost = recording._session is None

    def __enter__(self) -> None:
        if self._is_outermost:
            self._recording.__enter__()

    def __exit__(self, *raised: Any) -> bool | None:
        if not self._is_outermost:
            return None
        stopped = self._recording.__exit__(*raised)
        if result := self._recording._result:
            self._wrapper.result = result
            if sys.stderr and not result.data.run.rank:  # one rank prints
                result.summary().print(sys.stderr)
        return stopped


@overload
def profile(function: _Function, /) -> _Function: ...


@overload
def profile(
    *,
    output: str | os.PathLike[str] | None = None,
    every: int = 1,
    steps: StepRange | None = None,
    stop_after: int | None = None,
    samples: int | None = None,
    shapes: bool = False,
    memory: bool = False,
    collector: str = "auto",
) -> Recording: ...


def profile(
    function: Callable[..., Any] | None = None,
    /,
    *,
    output: str | os.PathLike[str] | None = None,
    every: int = 1,
    steps: StepRange | None = None,
    stop_after: int | None = None,
    samples: int | None = None,
    shapes: bool = False,
    memory: bool = False,
    collector: str = "auto",
) -> Any:
    """A context manager and a decorator, with the options of `hotstep run`.

    `steps` is "A:B", a pair or a range. `stop_after` ends the block, not the process.
    """
    first_step, beyond_step = step_bounds(steps)
    options = Options(
        every, first_step, beyond_step, stop_after, samples, shapes, memory, collector
    )
    recording = Recording(options, None if output is None else os.fspath(output))
    if function is None:
        return recording
    if not callable(function):
        raise HotstepError(f"profile() takes its options by name, as in output={function!r}")
    return recording(function)
