"""What the bar charts and the flame graph draw."""

import re
from typing import Any

import numpy as np

from hotstep.model.frames import DEVICE_KINDS, FUNCTION_KINDS, OPERATOR_KINDS, Frame, Kind
from hotstep.model.table import Column, Table
from hotstep.model.torch_names import BACKWARD_PREFIX
from hotstep.model.units import duration
from hotstep.render.report.changes import Changes
from hotstep.render.report.packing import Block, Packer, sentences
from hotstep.render.report.routes import Routes
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.grouping import describe, process_name
from hotstep.views.analysis.rows import plain
from hotstep.views.steps import PHASES
from hotstep.views.tree.flame import Flame, flame

MOST_BARS = 200
_WARM_UP_OFF_THE_SCALE = 3  # times the tallest other bar


def steps_chart(steps: Table) -> Block:
    """A bar is one step, or the mean of several in a long run."""

    def column(key: str, otherwise: float = 0) -> Any:
        return np.array([row.get(key) or otherwise for row in steps.rows], np.float64)

    size = -(-len(steps.rows) // MOST_BARS)
    starts = np.arange(0, len(steps.rows), size)
    counts = np.add.reduceat(column("count", 1), starts)
    times = {name: column(f"{name}_ns") for name in PHASES}
    times["not recorded"] = np.where(sum(times.values()) > 0, 0, column("wall_ns"))
    means = {name: np.add.reduceat(ns, starts) / counts for name, ns in times.items()}
    warm = np.add.reduceat(column("warmup"), starts) > 0
    firsts = column("index")[starts]
    labels = [
        f"{first:,.0f}" if count == 1 else f"{first:,.0f} to {first + count - 1:,.0f}"
        for first, count in zip(firsts, counts, strict=True)
    ]
    notes = [f"A bar is the mean of up to {counts.max():,.0f} steps."] * bool(counts.max() > 1)
    heights, top = np.sum(list(means.values()), axis=0), None
    if not warm.all() and heights.max() > _WARM_UP_OFF_THE_SCALE * heights[~warm].max():
        top = round(1.3 * heights[~warm].max())
        notes.append(f"Warm-up runs off the top, to {duration(heights.max())}.")
    series = {name: plain(ns, Column(name, "ns")) for name, ns in means.items() if ns.any()}
    return _bars("Step times by phase", "step", labels, series) | {"top": top, "notes": notes}


def ranks_chart(ranks: Table) -> Block:
    rows = ranks.rows
    series = {
        "work": [row["work_ns"] for row in rows],
        "waiting": [row["waiting_ns"] for row in rows],
        "not split": [row["step_ns"] if row["work_ns"] is None else None for row in rows],
    }
    labels = [f"{row['rank']}{' (straggler)' * row['straggler']}" for row in rows]
    series = {name: values for name, values in series.items() if any(values)}
    return _bars("Work and waiting by rank", "rank", labels, series)


def _bars(title: str, axis: str, labels: list[str], series: dict[str, list[Any]]) -> Block:
    return {"type": "bars", "title": title, "axis": axis, "labels": labels, "series": series}


def flame_chart(
    attribution: Attribution, packer: Packer, routes: Routes, changes: Changes | None
) -> Block:
    graphs = {"Every frame": flame(attribution, brief=False)}
    if attribution.profile.is_kind(*OPERATOR_KINDS).any():
        brief = flame(attribution, brief=True)
        if brief.notes != graphs["Every frame"].notes:  # they say what it hid
            graphs = {"Your code and operators": brief, **graphs}
    known: dict[tuple[int, int, bool], int] = {}
    frames: list[list[Any]] = []

    def frame_of(node: int) -> int:
        in_backward = bool(attribution.in_backward[node])
        key = int(attribution.nodes.frame[node]), int(attribution.worker[node]), in_backward
        if key not in known:
            frame, process = attribution.profile.frame_of(node), process_name(attribution, key[1])
            row = describe(frame) | {"kind": Kind(frame.kind).name.lower(), "process": process}
            texts = (
                frame.name,
                _label(frame),
                packer.place(row),
                _family(frame, bool(attribution.is_own[node]), in_backward),
                routes.find("tree", row),
            )
            known[key] = len(frames)
            frames.append(list(map(packer.text, texts)))
        return known[key]

    frames.append([*[packer.text("all")] * 2, 0, packer.text("other"), 0])
    packed: list[Block] = [
        {"title": title, "frame": [0, *map(frame_of, graph.node[1:].tolist())], **_graph(graph)}
        for title, graph in graphs.items()
    ]
    if changes:
        for block, graph in zip(packed, graphs.values(), strict=True):
            tones, block["change"] = zip(*changes.of_frames(attribution, graph), strict=True)
            block["tone"] = list(map(packer.text, tones))
    change = changes and vars(changes.column)
    return {"type": "flame", "frames": frames, "graphs": packed, "change": change}


def _graph(graph: Flame) -> Block:
    widths = [
        {
            "title": width.title,
            "unit": width.unit,
            "own": plain(width.own, Column("own", "ns")),
            "total": plain(width.total, Column("total", "ns")),
            "calls": [0 if np.isnan(n) else _count(n) for n in width.calls.tolist()],
        }
        for width in graph.widths
    ]
    return {"parent": graph.parent.tolist(), "widths": widths, "notes": sentences(graph.notes)}


def _count(calls: float) -> float:
    return int(calls) if calls.is_integer() else round(calls, 3)


def _label(frame: Frame) -> str:
    """Without the start that its neighbours share, since a narrow frame loses its end."""
    if frame.kind == Kind.MODULE and (last := re.search(r"[^.]+(\.\d+)*$", frame.name)):
        return last[0]
    if frame.kind == Kind.BACKWARD:
        return f"{frame.name.removeprefix(BACKWARD_PREFIX)} (autograd)"
    return frame.name


def _family(frame: Frame, is_own: bool, in_backward: bool) -> str:
    """What the frame is coloured as."""
    if frame.kind in DEVICE_KINDS:
        return "device"
    if frame.kind == Kind.MODULE:
        return "module"
    if frame.kind in OPERATOR_KINDS:
        return "backward operator" if in_backward else "operator"
    if is_own:
        return "your code"
    return "library" if frame.kind in (*FUNCTION_KINDS, Kind.SCRIPT, Kind.RUNTIME) else "other"
