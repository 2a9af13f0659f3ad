"""The one recording that a process can have at a time."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hotstep.errors import HotstepError
from hotstep.model.run import Run, ThreadStack
from hotstep.record import early_file, environment, interference, marks, own_imports, threads
from hotstep.record.destination import Destination
from hotstep.record.messages import say
from hotstep.record.options import Options
from hotstep.record.recorders import create_recorder
from hotstep.record.snapshots import Snapshots
from hotstep.record.workers import Workers

if TYPE_CHECKING:
    from hotstep.model.profile import Profile

_WAIT_FOR_WORKERS_SECONDS = 0.5
_WAIT_AT_FORK_SECONDS = 10

_current: "Session | None" = None
# Held while a snapshot may be importing: a child forked then could never import that module.
_converting = threading.RLock()


class Session:
    """Records from `start` to `stop`, and keeps `destination` up to date if there is one."""

    def __init__(self, options: Options, title: str, destination: Destination | None) -> None:
        if _current is not None:
            raise HotstepError(
                "hotstep is already recording this process; use either `hotstep run` or one "
                "hotstep.profile() at a time, and hotstep.label() to mark a part"
            )
        self.options, self.title, self.destination = options, title, destination
        self.recorder = create_recorder(options, title)
        self._core = getattr(self.recorder, "core", None)  # only native code can guard signals
        self.collector = "native" if self._core else "torch"
        self._snapshots: Snapshots | None = None
        self._has_tree = self._is_saving = False
        self._warned: set[str] = set()

    @property
    def is_live(self) -> bool:
        """False once stopped, and in a forked child."""
        return _current is self

    def start(self) -> None:
        global _current
        self.recorder.start()
        self._workers = Workers(self.options, self.collector, self._start_snapshots)
        _current, marks.listening = self, self.recorder
        if self.destination:
            self.destination.claim()
            if not self.destination.is_stream:
                self._is_saving = True
                self._write(self._without_tree([], ["The program had only just started."]))
                self._start_snapshots()

    def stop(self, error: BaseException | None) -> "Profile | None":
        with self.stopping(error) as profile:
            return profile

    @contextlib.contextmanager
    def stopping(self, error: BaseException | None) -> "Iterator[Profile | None]":
        """The profile, to save in the block: signals wait for that. None, after a message, if a
        fault of ours has lost it."""
        global _current
        _current = marks.listening = None
        try:
            try:
                if self._snapshots:
                    self._snapshots.stop()
            finally:
                profile = self._last_profile(error)
            yield profile
        finally:
            self._workers.close()
            if self._snapshots:
                self._snapshots.close()

    def save(self, profile: "Profile") -> bool:
        """Whether the file now has it. A failure is reported, and never raised in the program."""
        from hotstep.formats import hotstep_file

        return self.destination is not None and self._write(hotstep_file.to_bytes(profile))

    def abandon(self) -> None:
        self.recorder.abandon()
        self._workers.abandon()

    def _last_profile(self, error: BaseException | None) -> "Profile | None":
        try:
            with own_imports.exclusively():
                try:
                    profile = self.recorder.stop(error)
                finally:
                    self._workers.stop()
                return self._completed(profile)
        except Exception as fault:
            say(f"the profile is lost, after a fault in hotstep ({fault!r}); please report it")
            return None

    def _start_snapshots(self) -> None:
        # Without a file, the thread only keeps ended workers from piling up.
        if not self._snapshots:
            self._snapshots = Snapshots(self._snapshot, self._core if self._is_saving else None)

    def _snapshot(self, signal_name: str | None) -> None:
        try:
            if self._is_saving:
                notes = [f"It was saved when {signal_name} arrived."] if signal_name else []
                if data := self._snapshot_bytes(threads.thread_stacks(), notes):
                    self._write(data)
            else:
                with _converting, interference.working(), own_imports.on_this_thread():
                    self._workers.fold()
        except Exception as fault:
            self._warn("fault", f"a snapshot failed, after a fault in hotstep ({fault!r})")

    def _snapshot_bytes(self, stacks: list[ThreadStack], notes: list[str]) -> bytes | None:
        if not self._has_tree and (obstacle := _why_not_numpy()):
            return self._without_tree(stacks, [*notes, obstacle])
        self._workers.refresh(_WAIT_FOR_WORKERS_SECONDS)
        with _converting, interference.working(), own_imports.on_this_thread():
            from hotstep.formats import hotstep_file

            profile = self.recorder.snapshot()
            profile = replace(profile, thread_stacks=stacks, notes=[*profile.notes, *notes])
            self._has_tree = True
            return hotstep_file.to_bytes(self._completed(profile))

    def _completed(self, profile: "Profile") -> "Profile":
        profile = self._workers.add_to(profile)
        return replace(profile, run=replace(profile.run, **self._place_in_job()))

    def _without_tree(self, stacks: list[ThreadStack], notes: list[str]) -> bytes:
        facts = {"versions": environment.versions(), **self._place_in_job()}
        run = Run(self.collector, self.title, finished=False, **facts)
        return early_file.to_bytes(run, stacks, notes)

    def _place_in_job(self) -> dict[str, Any]:
        if not (destination := self.destination):
            return {}
        destination.find_rank()
        known = destination.rank is not None
        return {"rank": destination.rank, "world_size": destination.world_size} if known else {}

    def _write(self, data: bytes) -> bool:
        try:
            if self.destination:
                self.destination.write(data)
        except HotstepError as error:
            goes_on = ". The program goes on, and any earlier snapshot stays" * self.is_live
            self._warn("file", f"{error}{goes_on}")
            return False
        return True

    def _warn(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            say(message)


def _why_not_numpy() -> str | None:
    if "numpy" in own_imports.shadowed:
        return "The program has a numpy of its own, so its calls are written only at its end."
    if getattr(getattr(sys.modules.get("numpy"), "__spec__", None), "_initializing", False):
        return "The program was still importing numpy, so no calls could be written yet."
    return None


_forking = threading.local()


def _before_fork() -> None:
    _forking.holds_lock = _converting.acquire(timeout=_WAIT_AT_FORK_SECONDS)


def _after_fork() -> None:
    if vars(_forking).pop("holds_lock", False):
        _converting.release()


def _forget_in_child() -> None:
    global _current, _converting
    _converting = threading.RLock()
    if _current is not None:
        _current.abandon()
    _current = marks.listening = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_forget_in_child
    )
