"""Has a program's DataLoader workers record themselves, and gathers what they hand over."""

import contextlib
import errno
import multiprocessing.process
import os
import pickle
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from hotstep.record import child_start, own_imports, worker
from hotstep.record.messages import say
from hotstep.record.options import Options
from hotstep.record.patches import Patch
from hotstep.record.real_time import time

if TYPE_CHECKING:
    from hotstep.model.profile import Profile

NAME = "DataLoader worker"

_WORKER_LOOP = "torch.utils.data._utils.worker._worker_loop"
_WAITS_FOR_WORKERS = "_MultiProcessingDataLoaderIter._next_data"
_LAST_WAIT_SECONDS = 5.0
_FOLDED_AT_ONCE = 64
_LISTED = 8


class Workers:
    """Those that have ended are kept as one sum, however many epochs there are."""

    def __init__(self, options: Options, collector: str, on_first: Callable[[], None]) -> None:
        self._options, self._on_first = options, on_first
        self._theirs = Options(
            every=options.every, shapes=options.shapes, collector=collector, is_worker=True
        )
        self._folder: str | None = None
        self._lock = threading.RLock()
        self._ended: Profile | None = None
        self._dead: list[str] = []
        self._deaths = self._silent = 0
        self._were_running = bool(multiprocessing.process._children)  # type: ignore[attr-defined]
        self._patch = Patch(multiprocessing.process.BaseProcess, "start", self._start)

    def stop(self) -> None:
        """Workers that live on hand over what they have, and stop recording."""
        self._patch.undo()
        self._silent = self._ask(worker.ASK_FOR_WHOLE, _LAST_WAIT_SECONDS)

    def close(self) -> None:
        if self._folder:
            self._at_exit.cancel()
            shutil.rmtree(self._folder, ignore_errors=True)

    def abandon(self) -> None:
        self._patch.undo()

    def refresh(self, seconds: float) -> None:
        self._ask(worker.ASK_FOR_PART, seconds)

    def add_to(self, parent: "Profile") -> "Profile":
        notes = []
        if self._were_running and any(f.name == _WAITS_FOR_WORKERS for f in parent.frames):
            notes.append(
                "Processes that were already running when recording began, such as persistent "
                "DataLoader workers, are not recorded."
            )
        if self._folder:
            from hotstep.model.merge import add_workers

            self.fold()
            running = {name: self._read(name + worker.PART) for name in self._names(worker.PIPE)}
            stacks = [
                replace(stack, thread=f"{NAME} (process {_process(name)})")
                for name, part in running.items()
                for stack in (part.thread_stacks if part else ())
            ]
            if total := _summed([self._ended, *running.values()]):
                parent = add_workers(parent, [(NAME, total)])
                parent = replace(parent, thread_stacks=[*parent.thread_stacks, *stacks])
            notes += self._notes(total)
        return replace(parent, notes=[*parent.notes, *notes]) if notes else parent

    def fold(self) -> None:
        """Adds the workers that have ended to the sum, and deletes their files."""
        with self._lock:
            names = self._names(worker.PIPE)
            for start in range(0, len(names), _FOLDED_AT_ONCE):
                ended = (self._take(name) for name in names[start : start + _FOLDED_AT_ONCE])
                self._ended = _summed([self._ended, *ended])

    def _start(self, start: Callable[[Any], None], process: Any) -> None:
        with self._order_for(process):
            start(process)

    def _order_for(self, process: Any) -> contextlib.AbstractContextManager[None]:
        if child_start.target_of(process) != _WORKER_LOOP or not hasattr(os, "mkfifo"):
            return contextlib.nullcontext()
        try:
            self._prepare()
        except (OSError, ImportError) as error:
            self._patch.undo()
            say(f"DataLoader workers are not recorded ({error}); check TMPDIR")
            return contextlib.nullcontext()
        plan = {"folder": self._folder, "options": asdict(self._theirs)}
        return child_start.ordered(process, worker.__name__, plan)

    def _prepare(self) -> None:
        if self._folder:
            if not os.path.isdir(self._folder):  # temporary folders get swept during long jobs
                self._folder = tempfile.mkdtemp(prefix="hotstep-workers-")
            return
        with own_imports.on_this_thread():
            import_module("hotstep.record.conversion")  # once, and not in every forked worker
        self._folder = tempfile.mkdtemp(prefix="hotstep-workers-")
        # At exit multiprocessing kills the workers that are left, so they are asked just before.
        self._at_exit = import_module("multiprocessing.util").Finalize(
            None, self._ask, (worker.ASK_FOR_WHOLE, _LAST_WAIT_SECONDS), exitpriority=100
        )
        self._on_first()

    def _ask(self, request: bytes, seconds: float) -> int:
        """Returns how many did not answer in time."""
        asked = {name: self._answer_of(name) for name in self._names(worker.PIPE)}
        asked = {name: old for name, old in asked.items() if self._is_working(name, request)}
        deadline = time.monotonic() + seconds
        while asked and time.monotonic() < deadline:
            time.sleep(0.005)
            asked = {
                name: old
                for name, old in asked.items()
                if self._is_working(name)
                and (request == worker.ASK_FOR_WHOLE or self._answer_of(name) == old)
            }
        return len(asked)

    def _answer_of(self, name: str) -> int | None:
        try:
            return os.stat(name + worker.PART).st_mtime_ns
        except OSError:
            return None

    def _is_working(self, name: str, request: bytes = b"") -> bool:
        if os.path.exists(name + worker.WHOLE):
            return False
        try:
            # With the second descriptor, a worker that ends just now cannot cause a SIGPIPE.
            with _opened(name + worker.PIPE, os.O_WRONLY), _opened(name + worker.PIPE) as pipe:
                os.write(pipe, request)
        except OSError as error:
            return error.errno not in (errno.ENXIO, errno.ENOENT)
        return True

    def _take(self, name: str) -> "Profile | None":
        if self._is_working(name):
            return None
        if not (profile := self._read(name + worker.WHOLE)):
            self._deaths += 1
            self._dead = [*self._dead, _process(name)][:_LISTED]
            profile = self._read(name + worker.PART)
        for ending in (worker.PIPE, worker.PART, worker.WHOLE, ""):
            with contextlib.suppress(OSError):
                os.unlink(name + ending)
        return profile

    def _names(self, ending: str) -> list[str]:
        try:
            entries = sorted(os.listdir(self._folder)) if self._folder else []
        except OSError:
            return []
        found = (entry.removesuffix(ending) for entry in entries if entry.endswith(ending))
        return [os.path.join(self._folder or "", name) for name in found]

    def _read(self, path: str) -> "Profile | None":
        try:
            with open(path, "rb") as file:
                return pickle.load(file)  # type: ignore[no-any-return]
        except OSError:
            return None

    def _notes(self, total: "Profile | None") -> Iterator[str]:
        if self._deaths:
            more = self._deaths - len(self._dead)
            which = ", ".join(self._dead) + f" and {more:,} more" * bool(more)
            yield (
                f"A {NAME} died or could not save (process {which}), so its calls since the last "
                "snapshot are missing."
            )
        if self._silent:
            yield f"{self._silent:,} of the {NAME}s did not answer, so calls are missing."
        if total is None:
            return
        yield from (f"In a {NAME}: {note}" for note in total.notes)
        if self._theirs.collector == "torch":
            yield "The torch collector records workers' Python, and not their operators."
        if self._options.skips_steps:
            yield (
                f"Workers' rows cover {total.run.recorded_steps:,} of their {total.run.steps:,} "
                "batches. They follow --every by their own count, and not the steps recorded here."
            )


@contextlib.contextmanager
def _opened(path: str, mode: int = os.O_RDWR) -> Iterator[int]:
    descriptor = os.open(path, mode | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _process(name: str) -> str:
    return os.path.basename(name).partition("-")[0]


def _summed(profiles: "list[Profile | None]") -> "Profile | None":
    from hotstep.model.merge import join_windows

    present = [profile for profile in profiles if profile]
    return join_windows(present) if present else None
