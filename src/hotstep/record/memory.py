"""--memory: the bytes saved for backward, and the allocators' peaks."""

import contextlib
import functools
import re
import sys
import threading
import traceback
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, cast

from hotstep.model.paths import place
from hotstep.model.run import MemoryPeak
from hotstep.model.units import size
from hotstep.record import build
from hotstep.record.messages import say
from hotstep.record.probe import Probe
from hotstep.record.roles import Author, author_of
from hotstep.record.saved_tensors import GraphReader, roots_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from hotstep.model.profile import Profile
    from hotstep.record.native_recorder import NativeRecorder

_NOWHERE = _HOST = -1
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc", re.I
)


class Library(Protocol):
    """native/memory.cpp, less what GraphReader uses."""

    def start(self, whereabouts: object, /) -> bool:
        """Whether the CPU's allocations can be counted."""

    def stop(self) -> None: ...
    def adopt(self, tensor_address: int, /) -> None: ...
    def watch_device(self, on: bool, /) -> None: ...
    def peaks(self) -> list[tuple[int, int, int]]:
        """Device, bytes and the collector's node."""


@functools.cache
def _library() -> Library:
    return cast(Library, build.load_memory_library())


def create(recorder: "NativeRecorder") -> Probe | None:
    if not recorder.options.memory:
        return None
    try:
        return MemoryProbe(recorder, _library())
    except build.BuildError as error:
        recorder.notes.append(f"Memory was not measured, because {error}.")
        say(recorder.notes[-1])
        return None


class MemoryProbe(Probe):
    def __init__(self, recorder: "NativeRecorder", library: Library) -> None:
        super().__init__(recorder)
        self._library, self._torch = library, sys.modules["torch"]
        self._lock = threading.RLock()
        # Bytes by the collector's node. Both are replaced, never changed, for snapshots' sake.
        self._step: Counter[int] | None = None
        self._dearest: Counter[int] | None = None
        self._parameter_owners: dict[int, int] = {}
        self._polled_peaks: dict[int, int] = {}
        self._notes: dict[str, None] = {}
        if library.start(recorder.core.whereabouts()):
            with self._torch._C.DisableTorchFunction():
                for tensor in recorder.core.instances(self._torch.Tensor):
                    library.adopt(tensor._cdata)
        else:
            self._notes["The program has its own CPU allocator, so its peak is not known."] = None
        self._has_cuda = self._torch.backends.cuda.is_built()
        library.watch_device(self._has_cuda)

    def backward_begins(self, arguments: tuple[Any, ...]) -> None:
        self._read_graph(arguments[0])

    def step_ended(self, records_next: bool) -> None:
        with self._lock:
            # A first step that --steps leaves out is recorded only until it proves to be one.
            self._dearest = (
                self._dearest_so_far() if self.recorder.steps.book.log.recorded else None
            )
            self._step, self._parameter_owners = None, {}
        if self._has_cuda:
            self._library.watch_device(records_next)
            self._poll_device()

    def stop(self, error: BaseException | None) -> None:
        self._library.stop()
        self._poll_device()
        if (failure := _out_of_memory(error)) is not None:
            self._notes[_describe_failure(failure)] = None
            # The traceback keeps the unfinished forward pass alive, and any graph that leaked.
            self._read_graph(self.recorder.core.instances(self._torch.Tensor))

    def add_to(self, profile: "Profile", node_of: "NDArray[Any]") -> "Profile":
        import numpy as np

        def placed(node: int) -> int:
            return int(node_of[node]) if 0 <= node < len(node_of) else _NOWHERE

        notes, nodes = list(self._notes), profile.nodes
        if (saved := self._dearest_so_far()) is None:
            notes.append("No backward pass was recorded, so saved bytes are not known.")
        else:
            column = np.zeros(len(nodes) + 1)  # the last entry is for _NOWHERE
            np.add.at(column, np.array([*map(placed, saved)], int), list(saved.values()))
            notes.append(f"The dearest step saved {size(column.sum())} for backward.")
            if column[-1]:
                notes.append(f"{size(column[-1])} of it is of unrecorded operators, and in no row.")
            if column[:-1].any() or not column[-1]:
                nodes = replace(nodes, saved_bytes=column[:-1])
        found = {device: (level, node) for device, level, node in self._library.peaks()}
        for device, level in list(self._polled_peaks.items()):
            if level > found.get(device, (0,))[0]:
                found[device] = level, _NOWHERE
        peaks = [
            MemoryPeak("cpu" if device == _HOST else f"cuda:{device}", level, placed(node))
            for device, (level, node) in sorted(found.items(), reverse=True)
            if level
        ]
        return replace(profile, nodes=nodes, memory_peaks=peaks, notes=[*profile.notes, *notes])

    def _dearest_so_far(self) -> Counter[int] | None:
        steps = [step for step in (self._step, self._dearest) if step is not None]
        return max(steps, key=Counter.total, default=None)

    def _read_graph(self, outputs: object) -> None:
        reader, saved = GraphReader(self._library), Counter[int]()
        with self._lock, self._torch._C.DisableTorchFunction():
            for node, storage in reader.storages(roots_of(outputs)):
                # Only a parameter outlives its graph. Any other address may be used again.
                owners = self._parameter_owners
                if not storage.is_parameter or owners.setdefault(storage.address, node) == node:
                    saved[node] += storage.size
            # Each micro-batch's graph is freed before the next, so a node counts its largest.
            self._step = saved | (self._step or Counter())
        if reader.unmeasured:
            self._notes["Some saved tensors are of a kind whose size is not known."] = None

    def _poll_device(self) -> None:
        """For unrecorded steps, other devices and older releases: a peak without its place."""
        cuda = self._torch.cuda
        with contextlib.suppress(RuntimeError):
            for device in range(cuda.device_count() if cuda.is_initialized() else 0):
                level = cuda.max_memory_allocated(device)
                self._polled_peaks[device] = max(level, self._polled_peaks.get(device, 0))


def _out_of_memory(error: BaseException | None) -> BaseException | None:
    """The failure to allocate that this error is, or came of."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        text = " ".join(argument for argument in error.args if isinstance(argument, str))
        is_named = isinstance(error, MemoryError | sys.modules["torch"].OutOfMemoryError)
        if is_named or (isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(text)):
            return error
        error = error.__cause__ or error.__context__
    return None


def _describe_failure(error: BaseException) -> str:
    lines = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    own = [(file, line) for file, line in lines if author_of(file) != Author.LIBRARY]
    where = f" at {place(*own[-1])}" if own else ""
    wanted = re.search(r"ried to allocate (?:(\d+) bytes|([\d.]+ \w+))", str(error))
    amount = wanted and (wanted[2] or size(int(wanted[1])))
    return f"The program ran out of memory{where}" + (f", asking for {amount}." if amount else ".")
