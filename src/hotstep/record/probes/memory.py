"""--memory: the bytes saved for backward, and the allocators' peaks."""

import functools
import re
import sys
import threading
import traceback
from collections import Counter
from typing import Any, Protocol, cast

from hotstep.model.notes import Topic
from hotstep.model.paths import place
from hotstep.model.units import size
from hotstep.record.classify.errors import ignoring
from hotstep.record.classify.objects import is_subclass
from hotstep.record.classify.roles import Author, author_of
from hotstep.record.collector import build
from hotstep.record.collector.native import NativeCollector
from hotstep.record.probes.probe import Probe, ProbeContext
from hotstep.record.probes.saved_tensors import GraphReader, roots_of
from hotstep.record.spool.records import AllocatorPeaks, SavedBytes

_NOWHERE = -1
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc", re.I
)


class Library(Protocol):
    """native/memory.cpp, less what GraphReader uses."""

    def start(self, node_lookup: object, /) -> bool:
        """Whether the CPU's allocations can be counted."""

    def stop(self) -> None: ...
    def adopt(self, tensor_address: int, /) -> None: ...
    def watch_device(self, on: bool, /) -> None: ...
    def peaks(self) -> list[tuple[int, int, int]]:
        """Device, bytes and the collector's node."""


@functools.cache
def _library() -> Library:
    return cast(Library, build.load_memory_library())


def create(context: ProbeContext) -> Probe | None:
    if not context.options.memory:
        return None
    try:
        if not isinstance(context.collector, NativeCollector):
            raise build.BuildError("--memory needs the native collector")
        return MemoryProbe(context, _library(), context.collector.core.node_lookup())
    except build.BuildError as error:
        context.journal.warn(f"Memory was not measured, because {error}.", Topic.MEMORY)
        return None


class MemoryProbe(Probe):
    def __init__(self, context: ProbeContext, library: Library, node_lookup: object) -> None:
        super().__init__(context)
        self._library, self._torch = library, sys.modules["torch"]
        self._lock = threading.RLock()
        # Bytes by the collector's node.
        self._step: Counter[int] | None = None
        self._largest: Counter[int] | None = None
        self._parameter_owners: dict[int, int] = {}
        self._polled_peaks: dict[int, int] = {}
        self.journal.keep(SavedBytes(None))
        if library.start(node_lookup):
            with self._torch._C.DisableTorchFunction():
                for value in context.earlier_objects:
                    if is_subclass(self._torch.Tensor, type(value)):
                        library.adopt(value._cdata)
        else:
            self._note("The program has its own CPU allocator, so its peak is not known.")
        self._has_cuda = self._torch.backends.cuda.is_built()
        library.watch_device(self._has_cuda)

    def backward_begins(self, arguments: tuple[Any, ...]) -> None:
        self._read_graph(arguments[0])

    def step_ended(self, records_next: bool) -> None:
        with self._lock:
            # A first step that --steps leaves out is recorded only until it proves to be one.
            if self.context.steps.book.log.recorded:
                self._largest = self._largest_so_far()
            else:
                self._largest = None
                self.journal.keep(SavedBytes(None))
            self._step, self._parameter_owners = None, {}
        if self._has_cuda:
            self._library.watch_device(records_next)
        self._write_peaks()

    def stop(self, error: BaseException | None) -> None:
        self._library.stop()
        self._write_peaks()
        if (failure := _out_of_memory(error)) is not None:
            self.journal.note(_describe_failure(failure))
            # The traceback keeps the unfinished forward pass alive, and any graph that leaked.
            self._read_graph(self.context.collector.core.instances(self._torch.Tensor))

    def _note(self, text: str) -> None:
        self.journal.note(text, Topic.MEMORY)

    def _write_peaks(self) -> None:
        if self._has_cuda:
            self._poll_device()
        found = {device: (level, node) for device, level, node in self._library.peaks()}
        for device, level in self._polled_peaks.items():
            if level > found.get(device, (0,))[0]:
                found[device] = level, _NOWHERE
        self.journal.keep(AllocatorPeaks(found))

    def _largest_so_far(self) -> Counter[int] | None:
        steps = [step for step in (self._largest, self._step) if step is not None]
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
            if self._largest_so_far() is self._step:
                self.journal.keep(SavedBytes(dict(self._step)))
        if reader.unmeasured:
            self._note("Some saved tensors are of a kind whose size is not known.")

    def _poll_device(self) -> None:
        """For unrecorded steps, other devices and older releases: a peak without its place."""
        cuda = self._torch.cuda
        with ignoring(RuntimeError):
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
