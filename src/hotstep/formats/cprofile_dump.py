"""What `cProfile -o` and `dump_stats` write: totals by function, and by caller and callee."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hotstep.formats import limits
from hotstep.formats.marshalled import Unmarshaller
from hotstep.formats.source import Source
from hotstep.formats.stack_tree import BUILTIN_FILE
from hotstep.model.builder import Builder
from hotstep.model.frames import Frame, Kind
from hotstep.model.notes import Note, Topic
from hotstep.model.profile import Profile
from hotstep.model.run import Run

Key = tuple[str, int, str]  # file, line, name
NO_FILE = "~"


class Figures(NamedTuple):
    """What cProfile knows of a function, named as the nodes' columns are."""

    calls: float
    primitive_calls: float
    self_ns: float
    cumulative_ns: float


def frame_of(key: Key) -> Frame:
    file, line, name = key
    if file in (NO_FILE, BUILTIN_FILE) and line == 0:
        return Frame(Kind.BUILTIN, name)
    return Frame(Kind.PYTHON, name, file, line if 0 <= line < 2**31 else 0)


def recognises(source: Source) -> bool:
    """A marshalled dictionary whose first key is a tuple of three, or an empty one."""
    plain = bytes(byte & 0x7F for byte in source.head[:3])
    return plain in (b"{)\x03", b"{(\x03", b"{0")


def read(source: Source) -> list[Profile]:
    unmarshaller = Unmarshaller(source.data)
    try:
        statistics = unmarshaller.load()
        if not statistics:
            raise source.error("the cProfile dump holds no calls", "enable the profiler first")
        return [_profile(statistics)]
    except limits.LimitExceeded:
        raise
    except ValueError as error:
        cause, place = f"the cProfile dump is damaged ({error})", f"byte {unmarshaller.position:,}"
        raise source.error(cause, "copy it again, or record it again", place) from None


def _profile(statistics: dict[Key, Any]) -> Profile:
    builder = Builder(Figures._fields)
    thread = builder.thread()
    rows = [_parse(entry) for entry in statistics.values()]
    pairs = sum(len(callers) + 1 for _, callers in rows)
    limits.require_at_most(pairs, limits.MAX_TEXT_NODES, "pairs of caller and callee")
    for key, (whole, callers) in zip(statistics, rows, strict=True):
        frame = builder.frame(*frame_of(key))
        # The `profile` module keeps only a count for each caller, which gives no times to share.
        parts = {caller: _figures(part) for caller, part in callers.items() if type(part) is tuple}
        if key in parts:
            parts[key] = parts[key]._replace(primitive_calls=0, cumulative_ns=0)
        shares, rest = _share_out(whole, list(parts.values()))
        for caller, share in zip(parts, shares, strict=True):
            above = builder.node(thread, builder.frame(*frame_of(caller)))
            builder.add(builder.node(above, frame), **share._asdict())
        if any(rest) or not parts:
            above = builder.node(thread, builder.frame(Kind.GROUP, "(no recorded caller)"))
            builder.add(builder.node(above, frame), **rest._asdict())
    calls, primitive, own, _ = (int(sum(column)) for column in builder.measures.values())
    limits.require_at_most(max(calls, primitive, own), limits.MAX_NUMBER, "as a total")
    run = Run("cProfile dump", wall_ns=own, totals={"calls": calls, "primitive_calls": primitive})
    note = Note("cProfile keeps each function's callers and no deeper stacks.", Topic.TREE)
    profile = builder.build(run, flat=True, notes=[note])
    if all(entry[1] < 0 for entry in statistics.values()):  # pyinstrument samples, and writes -1
        unknown = np.full(len(builder), np.nan)
        nodes = replace(profile.nodes, calls=unknown, primitive_calls=unknown)
        return replace(profile, nodes=nodes, run=replace(run, totals={}))
    return profile


def _parse(entry: Any) -> tuple[Figures, dict[Key, Any]]:
    if type(entry) is not tuple or len(entry) != 5 or type(entry[4]) is not dict:
        raise ValueError("an entry is not a function's statistics")
    primitive, calls, own, cumulative, callers = entry
    return _figures((calls, primitive, own, cumulative)), callers


def _figures(values: tuple[Any, ...]) -> Figures:
    if len(values) != 4 or not all(type(v) in (int, float) and abs(v) < 1e15 for v in values):
        raise ValueError("a count or a time is no number")
    # A clock that steps back, or the `profile` module's calibration, gives times below zero.
    calls, primitive, own, cumulative = (max(value, 0) for value in values)
    limits.require_at_most(max(own, cumulative) * 1e9, limits.MAX_NUMBER, "nanoseconds")
    return Figures(int(calls), int(primitive), round(own * 1e9), round(cumulative * 1e9))


def _share_out(whole: Figures, parts: list[Figures]) -> tuple[list[Figures], Figures]:
    """The callers' shares and the rest, which add up to the whole exactly.

    In a recursion the callers' own figures overlap, and are scaled down.
    """
    columns, rest = [], []
    has_other_callers = sum(part.calls for part in parts) < whole.calls or not parts
    for index, total in enumerate(whole):
        values = [part[index] for part in parts]
        claimed = sum(values)
        if claimed > total:
            values = [value * total // claimed for value in values]
        left = total - sum(values)
        if not has_other_callers:
            values[values.index(max(values))] += left
        columns.append(values)
        rest.append(left if has_other_callers else 0)
    return [Figures(*share) for share in zip(*columns, strict=True)], Figures(*rest)
