"""One screen: how fast the steps were, where their time went, and what to fix."""

from dataclasses import asdict

from hotstep.model.table import Column, Row, Table
from hotstep.model.units import counted, duration
from hotstep.views import available, findings, slow_step
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.definition import Options, View
from hotstep.views.analysis.rows import PLACE_KEYS, whole
from hotstep.views.analysis.selection import for_screen
from hotstep.views.analysis.steady import pace, steady_nodes
from hotstep.views.findings.span import Span
from hotstep.views.stacks import threads_now
from hotstep.views.steps import PHASES
from hotstep.views.summary import highlights, overview

COLUMNS = [
    Column("kind", heading="finding"),
    Column("message", "prose"),
    Column("advice", "prose"),
    *PLACE_KEYS,
    Column("module"),
    Column("saving_ns", "ns", "saving"),
    Column("saving_percent", "percent", "share"),
]
_DEEPER = ("modules", "lines", "ops", "functions", "kernels", "stacks", "tree")
_NOTABLY_SLOWER = 1.25
_FINDINGS_EXPLAINED = 3  # on a screen


def build(attribution: Attribution, options: Options) -> Table:
    profile, views = attribution.profile, available(attribution)
    span = Span(attribution)
    table = Table("summary", COLUMNS, [asdict(finding) for finding in findings.find_all(span)])
    steps, comparison = pace(profile), slow_step.compare_steps(attribution)
    phases = steps and steps.phases
    table.beside = {
        "phases": {f"{n}_ns": whole(phases[f"{n}_ns"]) for n in PHASES} if phases else None,
        "phase_steps": steps.phase_steps if steps and phases else None,
        "step_ns": steps and whole(steps.mean_ns),
        "samples_per_second": steps and steps.samples_per_second,
        "device": profile.device and asdict(profile.device),
        "slowest_step": comparison,
        "memory_peaks": overview.memory_peaks(attribution),
        "compilations": overview.compilations(profile),
        "threads": [asdict(thread) for thread in profile.thread_stacks],
    }
    table.title, table.rows_first = overview.title(profile), True
    table.lead = overview.sentences(attribution, steps, table.beside)
    if comparison and comparison["wall_ns"] >= _NOTABLY_SLOWER * comparison["typical_wall_ns"]:
        table.lead.append(slow_step.in_words(comparison))
    if not table.rows and views != ["summary"]:
        table.lead.insert(0, _no_findings(span))
    if threads := threads_now(profile, most_frames=8):
        table.sections.append(threads)
    dearest = highlights.tables(attribution, views, brief=bool(table.rows))
    table.sections += dearest
    if not dearest and "stacks" in views:
        table.lead += overview.stack_sentences(attribution)
    if views == ["summary"]:
        table.lead.append("Nothing was recorded.")
    deeper: tuple[str, ...] = (
        _DEEPER if "ops" in views else ("functions", "tree", "stacks", "kernels")
    )
    if len(profile.ranks) > 1:
        deeper = ("ranks", *deeper)
    table.commands = _commands([name for name in deeper if name in views], options.path)
    if steps and steps.left_out:
        but = "; device times are means over all the steps that they cover" * attribution.has_device
        table.notes.append(
            f"A step's times leave out warm-up: the first and any that compiled{but}."
        )
    if savings := sum(row["saving_ns"] is not None for row in table.rows):
        over = "the whole recording"
        if span.steps:
            over = f"the {counted(span.steps, 'recorded step')} after warm-up"
            if profile.run.evaluated and any(row["kind"] == "unused-graph" for row in table.rows):
                over += " (for unused-graph, with evaluation)"
        table.notes.append(
            f"Savings are estimates over {over}" + ", and may overlap" * (savings > 1) + "."
        )
    return table


def _no_findings(span: Span) -> str:
    if span.has_calls:
        return "No findings: nothing that hotstep looks for stands out."
    return "No findings, but most need timed calls in a tree, which this source lacks."


def _commands(views: list[str], path: str | None) -> list[str]:
    if not views:
        return []
    first, *others = views[:4]
    if path is None:
        return [
            f"profile.{first}()" + f", or {', '.join(f'.{o}()' for o in others)}" * bool(others)
        ]
    return [f"hotstep show {path} --by {first}" + f"  # or by {', '.join(others)}" * bool(others)]


def screen(table: Table, attribution: Attribution, options: Options) -> Table:
    keys = ("kind", "place", "module", "message", "advice")
    shown = for_screen(table, keys, limit=options.limit)
    shown.columns.insert(1, Column("saving", heading="would save"))
    steps = steady_nodes(attribution.profile).steps
    shown.rows = [row | {"saving": saving_in_words(row, steps)} for row in shown.rows]
    if options.limit is None and len(shown.rows) > _FINDINGS_EXPLAINED:
        for row in shown.rows[_FINDINGS_EXPLAINED:]:
            row |= {"message": None, "advice": None}
        shown.notes.append(f"--limit {len(table.rows)} explains every finding.")
    return shown


def saving_in_words(row: Row, steps: int | None) -> str | None:
    if (ns := row["saving_ns"]) is None:
        return None
    share = "" if row["saving_percent"] is None else f" ({row['saving_percent']:.0f}%)"
    if not steps or row["kind"] == "recompiles":  # which happen in steps that are not counted
        return f"{duration(ns)}{share}"
    return f"{duration(ns / steps)} a step{share}"


VIEW = View(build, screen=screen)
