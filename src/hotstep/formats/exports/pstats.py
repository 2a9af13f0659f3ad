"""What cProfile would have written: totals by function, and by caller and callee."""

import marshal
from collections.abc import Iterator
from typing import Any

import numpy as np

from hotstep.errors import HotstepError
from hotstep.formats.cprofile_dump import NO_FILE, Key
from hotstep.formats.exports.metrics import encodable, name_of, whole
from hotstep.model.frames import DEVICE_KINDS, FUNCTION_KINDS, Frame, Kind
from hotstep.model.nodes import NONE, Mask
from hotstep.model.profile import Profile

_MARSHAL_VERSION = 2  # which every Python reads


def pieces(profile: Profile) -> Iterator[bytes]:
    """One piece, which is about as large as the profile: pstats has no stacks."""
    nodes = profile.nodes
    if not (nodes.self_ns > 0).any() and not (nodes.calls > 0).any():
        raise HotstepError(
            "pstats needs calls or host times, and the profile has neither; "
            "export it to speedscope, pprof or folded"
        )
    is_entry = _entries(profile)
    owner = nodes.nearest(is_entry)
    owned = owner != NONE
    own_ns = np.bincount(owner[owned], np.nan_to_num(nodes.self_ns[owned]), len(nodes))
    columns = nodes.calls, nodes.primitive_calls, own_ns, nodes.cumulative_ns
    figures = list(zip(*map(whole, columns), strict=True))
    by_frame = [_key(frame) for frame in profile.frames]
    keys = [by_frame[frame] for frame in nodes.frame.tolist()]
    callers = nodes.of_parent(owner).tolist()

    totals: dict[Key, list[int]] = {}
    by_caller: dict[Key, dict[Key, list[int]]] = {}
    for node in np.flatnonzero(is_entry).tolist():
        _add(totals, keys[node], figures[node])
        parts = by_caller.setdefault(keys[node], {})
        if callers[node] != NONE:
            _add(parts, keys[callers[node]], figures[node])
    statistics = {}
    for key, total in totals.items():
        calls, primitive, own, cumulative = _in_seconds(total)
        parts_in_seconds = {caller: _in_seconds(part) for caller, part in by_caller[key].items()}
        statistics[key] = primitive, calls, own, cumulative, parts_in_seconds
    if not statistics:
        raise HotstepError("the profile has nothing that ran on the host; export it to pprof")
    yield marshal.dumps(statistics, _MARSHAL_VERSION)


def _entries(profile: Profile) -> Mask:
    """The nodes that pstats gets a row for: the functions view's, and what ran under none."""
    nodes = profile.nodes
    is_function = profile.is_kind(*FUNCTION_KINDS, Kind.GC, Kind.IMPORT, Kind.COMPILE)
    # In a table the functions above an operator are only its printed stack.
    is_orphan = profile.flat | (nodes.nearest(is_function) == NONE)
    is_work = ~profile.is_kind(Kind.PROCESS, Kind.THREAD, Kind.GROUP, *DEVICE_KINDS)
    return np.asarray(is_function | (is_orphan & (is_work | (nodes.self_ns > 0))))


def _key(frame: Frame) -> Key:
    if frame.kind == Kind.PYTHON and frame.file:
        return encodable(frame.file), frame.line, name_of(frame)
    return NO_FILE, 0, name_of(frame)


def _add(totals: dict[Key, list[int]], key: Key, figures: tuple[int, ...]) -> None:
    totals[key] = [a + b for a, b in zip(totals.get(key, (0, 0, 0, 0)), figures, strict=True)]


def _in_seconds(figures: list[int]) -> tuple[Any, ...]:
    calls, primitive, own, cumulative = figures
    return calls, primitive, own / 1e9, cumulative / 1e9
