"""What Kineto saw in one window, read by the same stages that read a saved trace."""

import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hotstep.formats.source import Source
from hotstep.formats.trace.calls import Calls
from hotstep.formats.trace.events import Events, among, read_events_if_any
from hotstep.formats.trace.nesting import nest
from hotstep.formats.trace.times import Times
from hotstep.model.frames import OPERATOR_KINDS
from hotstep.model.nodes import NONE, Mask

_BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*(\d+)')


@dataclass(frozen=True, eq=False)
class Window:
    events: Events
    closed_at: int  # as time.time_ns(); later calls are hotstep's own
    is_complete: bool  # the device had finished all that was launched

    @cached_property
    def calls(self) -> Calls:
        return nest(self.events)

    @cached_property
    def start(self) -> Times:
        """Of each call, as time.time_ns()."""
        return self.calls.start + _base_time(self.events)

    @cached_property
    def end(self) -> Times:
        return self.calls.end + _base_time(self.events)

    def on_thread(self, native_id: int) -> Mask:
        threads = np.array([thread.id == str(native_id) for thread in self.events.threads])
        on_it: Mask = threads[self.events.thread[self.calls.event]] & (self.calls.event != NONE)
        return on_it


def read_window(save: Callable[[str], None], closed_at: int, is_complete: bool) -> Window | None:
    """Only the saved trace has RecordFunction's handles, and it is the fastest way out too."""
    with tempfile.TemporaryDirectory(prefix="hotstep-") as folder:
        path = os.path.join(folder, "window.json")
        save(path)
        with open(path, "rb") as file:
            events = read_events_if_any(Source("Kineto's trace", file))
    if events is None:
        return None
    # Older releases give an operator that is still running no handle and no duration.
    is_blank = (events.end == events.start) & (events.record_function_id == NONE)
    events.end[is_blank & among(events.kind, OPERATOR_KINDS)] = closed_at - _base_time(events)
    return Window(events, closed_at, is_complete)


def _base_time(events: Events) -> int:
    found = _BASE_TIME.search(events.metadata)
    return int(found[1]) if found else 0
