"""The deepest stack: its depth, the count of each function, and the cycles that repeat."""

from collections import Counter
from dataclasses import asdict

import numpy as np

from hotstep.model.frames import Frame, Kind
from hotstep.model.nodes import NONE
from hotstep.model.own_code import is_hotstep
from hotstep.model.paths import place
from hotstep.model.profile import Profile
from hotstep.model.table import HEADING, INDENT, Column, Row, Table
from hotstep.model.units import counted
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.cycles import find_cycles
from hotstep.views.analysis.definition import Options, View
from hotstep.views.analysis.grouping import describe
from hotstep.views.analysis.rows import PLACE_KEYS
from hotstep.views.analysis.selection import PLACE, SCREEN_ROWS, for_screen
from hotstep.views.analysis.source import source_name

_NAME = Column("name", heading="function")
_LISTED_FRAMES = 40
_EACH_ONCE = ", with each cycle once"


def build(attribution: Attribution, options: Options) -> Table:
    profile, stack = attribution.profile, deepest(attribution)
    counts = Counter(stack)
    rows = [describe(profile.frames[frame]) | {"count": n} for frame, n in counts.most_common()]
    table = Table("stacks", [_NAME, Column("count", "count"), *PLACE_KEYS], rows)
    table.covers = "The deepest stack of the whole run."
    found, once = find_cycles(stack)
    cycles = [
        {"functions": [profile.frames[frame].name for frame in cycle], "repeats": repeats}
        for cycle, repeats in found
    ]
    table.beside = {
        "depth": len(stack),
        "distinct": len(counts),
        "frames": [profile.frames[frame].name for frame in stack],
        "cycles": cycles,
    }
    if stack:
        limit = profile.run.recursion_limit
        table.lead.append(
            f"The deepest stack has {counted(len(stack), 'frame')}"
            f" of {counted(len(counts), 'distinct function')}."
            + (f" The recursion limit is {limit:,}." if limit else "")
        )
        table.sections += [_cycles(cycles)] if cycles else []
    if threads := threads_now(profile):
        table.beside["threads"] = [asdict(thread) for thread in profile.thread_stacks]
        table.sections.append(threads)
    now = ([frame.function for frame in thread.frames[::-1]] for thread in profile.thread_stacks)
    rows_are_the_stack = len(counts) == len(stack) <= SCREEN_ROWS
    if not rows_are_the_stack and table.beside["frames"] not in now:
        table.sections.append(_listing([profile.frames[frame] for frame in once], bool(cycles)))
    return table


def deepest(attribution: Attribution) -> list[int]:
    """Its frames, outermost first. It is looked for in the tree if the source did not keep it."""
    profile, nodes = attribution.profile, attribution.nodes
    stack = profile.deepest
    if not stack and not profile.flat and len(nodes):
        counts = profile.is_kind(Kind.PYTHON) & (attribution.apart == NONE)
        depth = counts.astype(np.int32)
        for level in nodes.levels[1:]:
            depth[level] += depth[nodes.parent[level]]
        stack, node = [], int(depth.argmax())
        while node != NONE:
            if counts[node]:
                stack.append(int(nodes.frame[node]))
            node = int(nodes.parent[node])
        stack.reverse()
    return [frame for frame in stack if not is_hotstep(profile.frames[frame].file)]


def threads_now(profile: Profile, most_frames: int = _LISTED_FRAMES) -> Table | None:
    """Where each thread was when a snapshot or a dump was taken: where a hung job hangs."""
    rows: list[Row] = []
    has_cycles = False
    for thread in profile.thread_stacks:
        frames = [frame for frame in thread.frames if not is_hotstep(frame.file)]
        numbers = {frame: number for number, frame in enumerate(frames)}
        cycles, once = find_cycles([numbers[frame] for frame in frames])
        has_cycles |= bool(cycles)
        rows += [{HEADING: thread.thread}] * bool(frames)
        rows += [
            {"name": frame.function, "place": place(frame.file, frame.line), INDENT: 1}
            for frame in (frames[number] for number in once[:most_frames])
        ]
        if len(once) > most_frames:
            rows.append({"name": f"({len(once) - most_frames:,} more)", INDENT: 1})
    title = "Where each thread was, innermost frame first" + _EACH_ONCE * has_cycles
    return Table("threads", [_NAME, PLACE], rows, title=title) if rows else None


def _cycles(cycles: list[Row]) -> Table:
    rows: list[Row] = []
    for cycle in cycles[:5]:
        rows.append({HEADING: f"{cycle['repeats']:,} times"})
        rows += [{"name": name, INDENT: 1} for name in cycle["functions"]]
    notes = [f"{len(cycles) - 5:,} smaller cycles are left out."] if len(cycles) > 5 else []
    return Table("cycles", [_NAME], rows, notes, title="Cycles that repeat")


def _listing(frames: list[Frame], has_cycles: bool) -> Table:
    rows: list[Row] = [{"name": f.name, "place": place(f.file, f.line)} for f in frames]
    if len(rows) > _LISTED_FRAMES:
        half = _LISTED_FRAMES // 2
        rows[half:-half] = [{"name": f"({len(rows) - _LISTED_FRAMES:,} more)"}]
    title = "The stack, outermost frame first" + _EACH_ONCE * has_cycles
    return Table("frames", [_NAME, PLACE], rows, title=title)


def lacks(attribution: Attribution) -> str | None:
    profile = attribution.profile
    if profile.deepest or profile.thread_stacks:
        return None
    if profile.flat or not profile.is_kind(Kind.PYTHON).any():
        return f"this {source_name(profile)} has no whole Python stacks"
    return None


def screen(table: Table, attribution: Attribution, options: Options) -> Table:
    return for_screen(table, ("name", "count", "place"), limit=options.limit)


VIEW = View(build, lacks, screen)
