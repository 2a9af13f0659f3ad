"""What a session needs of a recorder, and the choice of one."""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol

from hotstep.record import collector
from hotstep.record.build import BuildError
from hotstep.record.marks import Listening
from hotstep.record.messages import say
from hotstep.record.native_recorder import NativeRecorder
from hotstep.record.options import Options

if TYPE_CHECKING:
    from hotstep.model.profile import Profile

_FALLING_BACK = (
    "Using torch.profiler instead, which is slower, makes short calls look dearer, and loses other "
    "threads, workers' operators and --memory"
)
_COUNTS = ("wall_ns", "steps", "recorded_steps", "steady_steps", "samples", "recorded_samples")


class Recorder(Listening, Protocol):
    def start(self) -> None: ...

    def snapshot(self) -> "Profile":
        """The profile so far. Any thread may ask, from hotstep's own code."""

    def stop(self, error: BaseException | None) -> "Profile":
        """`error` is what the program raised, if anything."""

    def abandon(self) -> None:
        """Undoes `start` in a forked child, and measures nothing."""

    def leave_thread(self) -> None:
        """Records nothing more on the calling thread."""

    def lend_stack(self, frames: int) -> None:
        """Keeps so many of hotstep's own frames from counting towards the recursion limit."""


def create_recorder(options: Options, title: str) -> Recorder:
    return ChosenRecorder(options, title)


class ChosenRecorder:
    """The collector that was asked for. `auto` can change its mind once the program has started,
    because the native half that knows torch is built only when the program imports torch."""

    def __init__(self, options: Options, title: str) -> None:
        self._options, self._title = options, title
        self._earlier: Profile | None = None  # what the native collector saw before it gave way
        self.core: collector.Core | None = None  # the native one, if it is loaded
        if options.collector != "torch":
            try:
                self._current: NativeRecorder = _NativeUntilTorch(options, title, self._half_failed)
                self.core = self._current.core
                return
            except BuildError as error:
                if options.collector == "native":
                    raise
                return self._use_torch(error)
        self._use_torch(None)

    def start(self) -> None:
        self._current.start()

    def snapshot(self) -> "Profile":
        return self._with_earlier(self._current.snapshot())

    def stop(self, error: BaseException | None) -> "Profile":
        try:
            return self._with_earlier(self._current.stop(error))
        finally:
            if self._earlier and self.core:
                self.core.close()

    def abandon(self) -> None:
        self._current.abandon()

    def leave_thread(self) -> None:
        self._current.leave_thread()

    def lend_stack(self, frames: int) -> None:
        if self.core:
            self.core.lend_stack(frames)

    # Not methods, which would cost each step a call and which dynamo would look into.
    step: Any = property(attrgetter("_current.step"))
    open_label: Any = property(attrgetter("_current.open_label"))
    close_label: Any = property(attrgetter("_current.close_label"))

    def _use_torch(self, error: BuildError | None) -> None:
        from hotstep.record.fallback.recorder import TorchRecorder

        self._current = TorchRecorder(self._options, self._title)
        if error and not self._options.is_worker:
            self._current.notes.append(f"The native collector could not be used: {error}.")
            say(f"{error}. {_FALLING_BACK}")

    def _half_failed(self, error: BuildError) -> None:
        if self._options.collector == "native":
            say(str(error))
            raise SystemExit(2)
        self._current.abandon()
        self._earlier = self._current.snapshot()
        self._use_torch(error)
        self._current.start()

    def _with_earlier(self, profile: "Profile") -> "Profile":
        if self._earlier is None:
            return profile
        from hotstep.model.merge import join_windows

        # Its notes on steps would contradict those of the rest, unless it has steps.
        notes = self._earlier.notes if self._earlier.run.steps else []
        joined = join_windows([replace(self._earlier, notes=notes), profile])
        counts = {name: getattr(joined.run, name) for name in _COUNTS}
        return replace(joined, run=replace(profile.run, **counts))


class _NativeUntilTorch(NativeRecorder):
    def __init__(self, options: Options, title: str, fails: Callable[[BuildError], None]) -> None:
        super().__init__(options, title)
        self._fails: Callable[[BuildError], None] | None = fails

    def _connect_torch(self) -> None:
        try:
            if self._fails:
                super()._connect_torch()
        except BuildError as error:
            fails, self._fails = self._fails, None
            if fails:
                fails(error)
