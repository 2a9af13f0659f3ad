"""Inside a DataLoader worker. It records into its parent's spool, and has nothing to hand over."""

import os
from collections.abc import Callable
from typing import Any

from hotstep.model import torch_names
from hotstep.record import spool
from hotstep.record.classify.objects import LiveObjects
from hotstep.record.collector.fallback import FallbackCollector
from hotstep.record.collector.native import NativeCollector
from hotstep.record.options import Options
from hotstep.record.patches import Target, intercept
from hotstep.record.recorder import Recorder
from hotstep.record.unpatched import posix


def begin_in_child(process: Any, plan: dict[str, Any]) -> Callable[[int], None] | None:
    if not os.path.isdir(plan["folder"]):
        return None  # the recording ended while this worker was starting
    worker = _Worker(plan["folder"], plan["options"])
    intercept(Target.QUEUE_PUT, worker.put, only=process._args[torch_names.WORKER_RESULT_QUEUE])
    worker.start()
    return worker.finish


class _Worker:
    """A batch is its step."""

    def __init__(self, folder: str, options: Options) -> None:
        self._spool = spool.Spool()
        self._spool.folder, self._is_recording = folder, False
        is_native = options.collector == "native"
        collector = NativeCollector(options.shapes) if is_native else FallbackCollector()
        self._recorder = Recorder(collector, options, LiveObjects())

    def start(self) -> None:
        self._recorder.start(spool.SourceFiles(self._spool, spool.worker_name(), None), False)
        self._is_recording = True
        os.register_at_fork(after_in_child=self._abandon)

    def put(self, put: Callable[..., None], item: Any, *arguments: Any, **keywords: Any) -> None:
        self._delivers(item)
        put(item, *arguments, **keywords)

    def finish(self, _status: int) -> None:
        if self._is_recording:
            self._recorder.collector.switch(False)
            self._recorder.collector.flush()

    def _delivers(self, item: Any) -> None:
        if self._is_recording and not posix.access(self._spool.folder, os.F_OK):
            self._abandon()  # it has outlived the recording
        is_batch = type(item[0]) is int and "StopIteration" not in type(item[1]).__name__
        if self._is_recording and is_batch:
            self._recorder.step(None)
            self._recorder.collector.flush()

    def _abandon(self) -> None:
        if self._is_recording:
            self._is_recording = False
            self._recorder.abandon()
