"""The module tree, with forward and backward time."""

import numpy as np

from hotstep.model.nodes import NONE, Indices
from hotstep.model.notes import Topic
from hotstep.model.run import Module
from hotstep.model.table import INDENT, Column, Row, Table
from hotstep.model.units import duration
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.blocks import fold
from hotstep.views.analysis.bound import bound
from hotstep.views.analysis.compiled import FUSED, INSIDE_COMPILED, fused_parts, inside_compiled
from hotstep.views.analysis.definition import Options, View
from hotstep.views.analysis.loop import Loop
from hotstep.views.analysis.module_rows import ModuleRows, strays, together
from hotstep.views.analysis.module_totals import ModuleTotals
from hotstep.views.analysis.selection import for_screen, limit_note
from hotstep.views.analysis.source import is_recording, source_name

KEYS = [Column("path", "path", "module"), Column("class")]
TOPICS = (Topic.MODULES, Topic.MEMORY, Topic.COMPILATION)
_FOLD_ABOVE, _SCREEN_ROWS = 30, 60
_SHOWN = (
    *("path", "process", "calls", "forward_ns", "backward_ns", "recompute_ns"),
    *("device_forward_ns", "device_backward_ns", "saved_bytes", "flops", "flops_per_s"),
    *("forward_ns_per_sample", "backward_ns_per_sample", "parameters"),
)
_OFTEN_ZERO = ("recompute_ns", "backward_ns", "device_backward_ns", "backward_ns_per_sample")
_HOST_TIMES = ("forward_ns", "backward_ns", "recompute_ns")
_DEVICE_TIMES = ("device_forward_ns", "device_backward_ns")


def build(attribution: Attribution, options: Options) -> Table:
    modules = attribution.profile.modules
    table = _table(attribution, modules, np.arange(len(modules), dtype=np.int32))
    table.notes = notes(attribution)
    if modules and attribution.profile.run.evaluated and not options.per_step:
        table.notes.append("Times include evaluation; those per sample leave it and warm-up out.")
    return table


def _table(attribution: Attribution, modules: list[Module], row: Indices) -> Table:
    labels = [{"path": module.path, "class": module.class_name} for module in modules]
    rows = ModuleRows(attribution, row, strays(attribution) if modules else {})
    return rows.table("modules", KEYS, labels)


def notes(attribution: Attribution) -> list[str]:
    said = []
    outside = attribution.in_backward & (attribution.charged_module_node == NONE)
    outside &= ~attribution.no_origin & (attribution.apart == NONE)
    if attribution.profile.modules and (ns := np.nansum(attribution.nodes.self_ns[outside])):
        said.append(
            f"{duration(ns)} of backward is of operators outside any module, such as a"
            " loss; the lines view has it."
        )
    if inside_compiled(attribution, ModuleTotals(attribution)).any():
        said.append(INSIDE_COMPILED)
    if fused_parts(attribution).any():
        said.append(FUSED)
    return said


def total(attribution: Attribution, rows: list[Row]) -> Row:
    paths = {row["path"] for row in rows}
    return together(attribution, [m.path in paths for m in attribution.profile.modules], rows)


def lacks(attribution: Attribution) -> str | None:
    profile = attribution.profile
    if profile.modules:
        return None
    if is_recording(profile):
        return "no nn.Module was called while it was recorded"
    return f"this {source_name(profile)} names no nn.Module"


def screen(table: Table, attribution: Attribution, options: Options) -> Table:
    unwanted = {key: not any(row[key] for row in table.rows) for key in _OFTEN_ZERO}
    # Both do not fit 80 columns.
    unwanted["parameters"] = any(row["forward_ns_per_sample"] for row in table.rows)
    if attribution.has_device:  # these are the host's
        unwanted |= {"forward_ns_per_sample": True, "backward_ns_per_sample": True}
    keys = [key for key in _SHOWN if not unwanted.get(key)]
    if options.reorders or not table.rows:
        return for_screen(table, keys, limit=options.limit)

    # A limit's first rows would be the whole of the first block and none of the last.
    every = table if options.limit is None else build(attribution, options)
    modules, on_device = attribution.profile.modules, bound(Loop(attribution)).on_device
    sizes, said, listed = dict[str, float](), [], every
    if len(every.rows) > (options.limit or _FOLD_ABOVE):
        blocks = fold(attribution)
        if len(blocks.folded) < len(modules):
            modules, listed = blocks.folded, _table(attribution, blocks.folded, blocks.of_module)
            sizes = dict(zip((m.path for m in modules), blocks.sizes.tolist(), strict=True))
            said.append("Repeated blocks are added up in one row.")

    shown = for_screen(listed, keys, limit=len(listed.rows))
    shown.columns[0] = Column("path", heading="module")  # it will hold a name, and not a path
    owners = {m.path: modules[m.parent].path for m in modules if m.parent != NONE}
    depths: dict[str, int] = {}
    for module in modules:
        depths[module.path] = depths[owners[module.path]] + 1 if module.path in owners else 0
    if len(shown.rows) > (room := options.limit or _SCREEN_ROWS):
        times = _DEVICE_TIMES if on_device else _HOST_TIMES
        shown.rows = _shallowest(shown.rows, depths, room, times)
        said.append("Deeper or cheaper modules count in their owners.")
    if said:
        shown.notes.append(f"{' '.join(said)} --limit {len(every.rows)} lists every module.")
        shown.quiet.append(limit_note(len(table.rows), len(every.rows)))
    shown.rows = [
        row | {"path": _short_name(row, owners, sizes), INDENT: depths.get(row["path"], 0)}
        for row in shown.rows
    ]
    return shown


def _shallowest(
    rows: list[Row], depths: dict[str, int], room: int, times: tuple[str, ...]
) -> list[Row]:
    """Whole levels while they fit, then the slowest of the next. Owners come before the owned."""

    def rank(row: Row) -> tuple[int, int]:
        return depths.get(row["path"], 0), -sum(row[key] or 0 for key in times)

    kept = {id(row) for row in sorted(rows, key=rank)[:room]}
    return [row for row in rows if id(row) in kept]


def _short_name(row: Row, owners: dict[str, str], sizes: dict[str, float]) -> str:
    path = name = str(row["path"])
    if path in owners:
        name = path.removeprefix(owners[path] + ".")
        if (repeats := sizes.get(path, 1) / sizes.get(owners[path], 1)) > 1:
            name += f" ×{repeats:.0f}"
    return name if not row["class"] or name.startswith(row["class"]) else f"{name} ({row['class']})"


VIEW = View(build, lacks, screen, topics=TOPICS, total=total)
