"""The module tree, with forward and backward time."""

import numpy as np

from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE, Mask, Measures
from hotstep.model.profile import Profile
from hotstep.model.table import INDENT, Column, Row, Table
from hotstep.model.units import duration
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.compiled import INSIDE_COMPILED, inside_compiled
from hotstep.views.analysis.definition import Options, View
from hotstep.views.analysis.grouping import NO_LAUNCH, NO_ORIGIN, process_name, unlaunched
from hotstep.views.analysis.module_totals import ModuleTotals
from hotstep.views.analysis.rows import (
    BACKWARD,
    CALLS,
    FLOP_RATE,
    FLOPS,
    FORWARD,
    SAVED_BYTES,
    divide,
    flop_rate,
    is_measured,
    tabulate,
)
from hotstep.views.analysis.selection import for_screen
from hotstep.views.analysis.source import is_partial, is_recording, source_name

KEYS = [Column("path", "path", "module"), Column("class")]
_SCREEN_ROWS = 60
_SHOWN = (
    *("path", "process", "calls", "forward_ns", "backward_ns", "recompute_ns"),
    *("device_forward_ns", "device_backward_ns", "saved_bytes", "flops", "flops_per_s"),
    *("forward_ns_per_sample", "backward_ns_per_sample", "parameters"),
)
_TIMES = ("forward_ns", "backward_ns", "recompute_ns", "device_forward_ns", "device_backward_ns")


def build(attribution: Attribution, options: Options) -> Table:
    totals = ModuleTotals(attribution)
    workers = np.unique(attribution.worker[attribution.profile.is_kind(Kind.MODULE)]).tolist()
    table, *others = (
        _of_process(attribution, totals, worker) for worker in sorted({NONE, *workers})
    )
    table.rows += [row for other in others for row in other.rows]
    outside = (
        attribution.in_backward & (attribution.charged_module_node == NONE) & ~attribution.no_origin
    )
    outside_ns = np.nansum(attribution.nodes.self_ns[outside & (attribution.apart == NONE)])
    if table.rows and outside_ns:
        table.notes.append(
            f"{duration(outside_ns)} of backward is of operators outside any module, such as a"
            " loss; the lines view has it."
        )
    if table.rows and attribution.profile.run.evaluated:
        table.notes.append("Times include evaluation; those per sample leave it and warm-up out.")
    if inside_compiled(attribution, totals).any():
        table.notes.append(INSIDE_COMPILED)
    return table


def _of_process(attribution: Attribution, totals: ModuleTotals, worker: int) -> Table:
    profile, nodes, modules = attribution.profile, attribution.nodes, attribution.profile.modules
    here, again = attribution.worker == worker, attribution.recomputed
    forward, backward = ~attribution.in_backward & ~again, attribution.in_backward & ~again
    strays = {NO_ORIGIN: here & attribution.no_origin, NO_LAUNCH: here & unlaunched(attribution)}
    strays = {name: members for name, members in strays.items() if modules and members.any()}

    def total(values: Measures, where: Mask) -> Measures:
        known = is_measured(values)
        rest = [values[where & members].sum() if known else np.nan for members in strays.values()]
        return np.append(totals.sum(values, where & here), rest)

    def by_index(where: Mask, values: Measures) -> Measures:
        chosen = where & here & profile.is_kind(Kind.MODULE)
        return np.bincount(nodes.module[chosen], values[chosen], len(modules)).astype(np.float64)

    unknown = np.full(len(strays), np.nan)
    parameters = np.array([module.parameters for module in modules], np.float64)
    sampled_ns, samples = _time_and_samples(profile)
    measures = {
        CALLS: np.append(by_index(~again, nodes.calls), unknown),
        Column("parameters", "count", "params"): np.append(parameters, unknown),
        FORWARD: total(nodes.self_ns, forward),
        BACKWARD: total(nodes.self_ns, backward),
        Column("recompute_ns", "ns", "recompute"): total(nodes.self_ns, again),
        Column("forward_ns_per_sample", "ns", "fwd/sample"): divide(
            total(sampled_ns, forward), samples
        ),
        Column("backward_ns_per_sample", "ns", "bwd/sample"): divide(
            total(sampled_ns, backward), samples
        ),
        Column("device_forward_ns", "ns", "device fwd"): total(attribution.device_ns, forward),
        Column("device_backward_ns", "ns", "device bwd"): total(attribution.device_ns, backward),
        SAVED_BYTES: total(nodes.saved_bytes, ~again),
        FLOPS: total(nodes.flops, here),
    }
    if is_measured(nodes.flops):
        times = total(nodes.self_ns, here), total(attribution.device_ns, here)
        measures[FLOP_RATE] = flop_rate(attribution, measures[FLOPS], *times)
    unseen = np.append(inside_compiled(attribution, totals), np.zeros(len(strays), bool))
    for column, values in measures.items():
        if column.key != "parameters":
            measures[column] = np.where(unseen, np.nan, values)

    labels: list[Row] = [{"path": module.path, "class": module.class_name} for module in modules]
    labels += [{"path": name, "class": None} for name in strays]
    if attribution.in_main.all():
        return tabulate("modules", KEYS, labels, measures)
    labels = [label | {"process": process_name(attribution, worker)} for label in labels]
    # Each process lists the modules that ran in it, and the main one also those that never ran.
    charged = attribution.charged_module_node != NONE
    ran_here = total(np.ones(len(nodes)), here) > 0
    ran_elsewhere = np.append(totals.sum(np.ones(len(nodes)), charged & ~here), unknown) > 0
    listed = ran_here | (~ran_elsewhere & (worker == NONE))
    return tabulate("modules", KEYS, labels, measures, np.flatnonzero(listed))


def _time_and_samples(profile: Profile) -> tuple[Measures, float]:
    """Evaluation adds forward time and no samples, so a run that has any divides steady steps."""
    run, steps = profile.run, profile.steps
    samples = run.recorded_samples or (None if is_partial(profile) else run.samples) or 0
    if not run.evaluated or not samples:
        return profile.nodes.self_ns, samples
    recorded = ~np.isnan(steps.forward_ns)
    steady = recorded & (steps.warmup == 0)
    if run.steady_steps != steps.count[steady].sum():
        return profile.nodes.self_ns, 0
    share = divide(
        np.nansum(steps.samples[steady], keepdims=True), np.nansum(steps.samples[recorded])
    )
    return profile.nodes.steady_self_ns, samples * float(np.nan_to_num(share[0]))


def lacks(attribution: Attribution) -> str | None:
    profile = attribution.profile
    if profile.modules:
        return None
    if is_recording(profile):
        return "no nn.Module was called while it was recorded"
    return f"this {source_name(profile)} names no nn.Module"


def screen(table: Table, attribution: Attribution, options: Options) -> Table:
    unwanted = {"recompute_ns": not any(row["recompute_ns"] for row in table.rows)}
    # Both do not fit 80 columns.
    unwanted["parameters"] = any(row["forward_ns_per_sample"] for row in table.rows)
    keys = [key for key in _SHOWN if not unwanted.get(key)]
    if options.reorders:
        return for_screen(table, keys, limit=options.limit)
    shown = for_screen(table, keys, limit=len(table.rows))
    shown.columns[0] = Column("path", heading="module")  # it will hold a name, and not a path
    modules = attribution.profile.modules
    owners = {m.path: modules[m.parent].path for m in modules if m.parent != NONE}
    depths: dict[str, int] = {}
    for module in modules:
        depths[module.path] = depths[owners[module.path]] + 1 if module.path in owners else 0
    if options.limit is None and len(shown.rows) > _SCREEN_ROWS:
        shown.rows = _shallowest(shown.rows, depths)
        shown.notes.append(
            f"These are {len(shown.rows)} of {len(table.rows):,} modules. Deeper or cheaper ones"
            " count in their owners; --limit N or --filter TEXT shows them."
        )
    shown.rows = [
        row | {"path": _short_name(row, owners), INDENT: depths.get(row["path"], 0)}
        for row in shown.rows
    ]
    return shown


def _shallowest(rows: list[Row], depths: dict[str, int]) -> list[Row]:
    """Whole levels while they fit, then the dearest of the next. Owners come before the owned."""

    def rank(row: Row) -> tuple[int, int]:
        return depths.get(row["path"], 0), -sum(row[key] or 0 for key in _TIMES)

    kept = {id(row) for row in sorted(rows, key=rank)[:_SCREEN_ROWS]}
    return [row for row in rows if id(row) in kept]


def _short_name(row: Row, owners: dict[str, str]) -> str:
    name: str = row["path"]
    if name in owners:
        name = name.removeprefix(owners[name] + ".")
    return name if not row["class"] or name.startswith(row["class"]) else f"{name} ({row['class']})"


VIEW = View(build, lacks, screen)
