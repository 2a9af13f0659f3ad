"""Inside a DataLoader worker: records it, and hands its profile to the parent.

They talk through files in a private folder, named after the worker's process: the parent writes a
request to the pipe NAME.ask, and the worker answers with NAME.part or, for good, NAME.whole.
"""

import contextlib
import gc
import os
import pickle
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hotstep.record import own_imports, threads
from hotstep.record.options import Options
from hotstep.record.recorders import create_recorder
from hotstep.record.roles import Role, mark

if TYPE_CHECKING:
    from hotstep.model.profile import Profile

PIPE, PART, WHOLE = ".ask", ".part", ".whole"
ASK_FOR_PART, ASK_FOR_WHOLE = b"p", b"w"

_RESULT_QUEUE = 3  # among the arguments of torch's _worker_loop


def begin_in_child(process: Any, plan: dict[str, Any]) -> Callable[[int], None] | None:
    if not os.path.isdir(plan["folder"]):
        return None  # the recording ended while this worker was starting
    worker = _Worker(plan["folder"], Options(**plan["options"]))
    results = process._args[_RESULT_QUEUE]
    deliver = results.put

    def put(item: Any, *arguments: Any, **keywords: Any) -> None:
        worker.delivers(item)
        deliver(item, *arguments, **keywords)

    mark(put, Role.GATEWAY)
    worker.start()
    results.put = put
    return worker.finish


class _Worker:
    """A batch is its step."""

    def __init__(self, folder: str, options: Options) -> None:
        self._name = os.path.join(folder, f"{os.getpid()}-{os.urandom(4).hex()}")
        self._recorder = create_recorder(options, "")
        self._lock = threading.Lock()
        self._is_recording, self._is_wanted = False, True
        self._batches = 0

    def start(self) -> None:
        # The parent takes a pipe that nobody reads for a dead worker's.
        os.mkfifo(self._name)
        self._requests = os.open(self._name, os.O_RDWR)
        os.rename(self._name, self._name + PIPE)
        os.register_at_fork(after_in_child=self._forget_in_child)
        self._recorder.start()
        self._is_recording = True
        threads.start_unseen(self._serve)

    def delivers(self, item: Any) -> None:
        with self._lock:
            if self._is_recording and not self._is_wanted:
                self._is_recording = False
                self._recorder.stop(None)
            is_batch = type(item[0]) is int and "StopIteration" not in type(item[1]).__name__
            if self._is_recording and is_batch:
                self._batches += 1
                self._recorder.step(None)

    def finish(self, _status: int) -> None:
        gc.disable()  # the loader is waiting, and a full collection costs more than all the rest
        with self._lock, own_imports.on_this_thread():
            if self._is_recording and self._is_wanted:
                self._is_recording = False
                self._hand_over(self._recorder.stop(None), WHOLE)

    def _serve(self) -> None:
        # A failure here costs this worker's data, and the parent says so.
        with contextlib.suppress(Exception):
            while self._is_wanted:
                is_last = ASK_FOR_WHOLE in os.read(self._requests, 256)
                with self._lock, own_imports.on_this_thread():
                    if self._is_recording:
                        self._is_wanted = not is_last
                        stacks = [] if is_last else threads.thread_stacks()[:1]
                        profile = replace(self._recorder.snapshot(), thread_stacks=stacks)
                        self._hand_over(profile, WHOLE if is_last else PART)

    def _hand_over(self, profile: "Profile", ending: str) -> None:
        run = profile.run
        recorded = (run.recorded_steps or 0) if self._batches else 0
        bare = type(profile)(
            replace(run, steps=self._batches, recorded_steps=recorded, finished=True),
            *(profile.frames, profile.nodes, profile.modules, profile.shapes),
            sources=profile.sources,
            thread_stacks=profile.thread_stacks,
            notes=[n for n in profile.notes if "step" not in n and "ample" not in n],
        )
        # A pickle, because the loader waits for this, and only our own parent reads it.
        with contextlib.suppress(OSError):
            with open(self._name, "wb") as file:
                pickle.dump(bare, file)
            os.replace(self._name, self._name + ending)

    def _forget_in_child(self) -> None:
        self._lock = threading.Lock()
        if self._is_recording:
            self._is_recording = False
            os.close(self._requests)
            self._recorder.abandon()
