"""The device's activities: who launched each, and how they fill its time."""

from dataclasses import dataclass

import numpy as np

from hotstep.formats.trace.calls import Calls
from hotstep.formats.trace.events import Events, Numbers, among
from hotstep.formats.trace.times import Times
from hotstep.model.frames import DEVICE_KINDS, OPERATOR_KINDS, Kind
from hotstep.model.identity import renumbered
from hotstep.model.nodes import NONE, Indices, Mask
from hotstep.model.ranks import COMMUNICATION
from hotstep.model.run import Device


@dataclass(frozen=True, eq=False)
class Launches:
    """One entry a kernel, copy or memset. What the trace does not hold is NONE."""

    activity: Indices  # into Events
    launch: Indices  # into Calls: the call of the runtime or driver
    operator: Indices  # into Calls: the innermost operator around the launch
    record_function_id: Numbers  # of that operator


def join_launches(events: Events, calls: Calls) -> Launches:
    """Joins by `correlation`, which every version writes, unlike flow events."""
    activity = np.flatnonzero(among(events.kind, DEVICE_KINDS)).astype(np.int32)
    launch = np.full(len(activity), NONE, np.int32)
    runtime = np.flatnonzero(calls.kind == Kind.RUNTIME)
    if not len(activity) or not len(runtime):
        return Launches(activity, launch, launch, launch)
    ids, wanted = events.correlation[calls.event[runtime]], events.correlation[activity]
    order = np.argsort(ids, kind="stable")
    # Of a runtime call and the driver call inside it with the same id, the inner is taken.
    found = order[np.searchsorted(ids[order], wanted, side="right") - 1]
    matched = (ids[found] == wanted) & (wanted != NONE)
    launch[matched] = runtime[found[matched]]
    operator = renumbered(launch, calls.nearest(calls.is_kind(*OPERATOR_KINDS)))
    handles = events.record_function_id[calls.event[operator]]
    return Launches(activity, launch, operator, np.where(operator == NONE, NONE, handles))


def timeline(events: Events) -> Device | None:
    """All streams together. Communication is exposed while no computing kernel runs."""
    on_device = among(events.kind, DEVICE_KINDS)
    if not on_device.any():
        return None
    start, end, frame = events.start[on_device], events.end[on_device], events.frame[on_device]
    named = [f.kind in DEVICE_KINDS and bool(COMMUNICATION.search(f.name)) for f in events.frames]
    communicates = np.array(named)[frame]
    computes = (events.kind[on_device] == Kind.KERNEL) & ~communicates
    last = end.max(keepdims=True)
    busy = int(covered(start, end, last)[0])
    exposed = int(exposed_time(start, end, communicates, computes, last)[0])
    return Device(busy, int(last[0] - start.min()) - busy, exposed)


def exposed_time(start: Times, end: Times, wanted: Mask, hiding: Mask, until: Times) -> Times:
    """As `covered` for the wanted spans, less what the hiding spans cover of them."""
    either = wanted | hiding
    return covered(start[either], end[either], until) - covered(start[hiding], end[hiding], until)


def covered(start: Times, end: Times, until: Times) -> Times:
    """How much of the time before each of `until` lies in at least one span."""
    if not len(start):
        return np.zeros(until.shape, np.int64)
    order = np.argsort(start, kind="stable")
    reach = np.maximum.accumulate(end[order])
    fresh = start[order]
    fresh[1:] = np.maximum(fresh[1:], reach[:-1])  # where each starts to add to the union
    sums = np.cumsum(reach - fresh)
    last = np.searchsorted(fresh, until, side="right") - 1
    return np.where(last < 0, 0, sums[last] - np.maximum(reach[last] - until, 0))
