"""One screen: how fast the steps were, where their time went, and what to fix."""

from dataclasses import asdict

from hotstep.model.table import Column, Table
from hotstep.views import available, findings, highlights, overview, slow_step
from hotstep.views.attribution import Attribution
from hotstep.views.definition import Options, View
from hotstep.views.rows import PLACE_KEYS, whole
from hotstep.views.selection import for_screen
from hotstep.views.stacks import threads_now
from hotstep.views.steady import pace
from hotstep.views.steps import PHASES

COLUMNS = [
    Column("kind", heading="finding"),
    Column("message", "prose"),
    Column("advice", "prose"),
    *PLACE_KEYS,
    Column("module"),
    Column("saving_ns", "ns", "saving"),
]
_DEEPER = ("modules", "lines", "ops", "functions", "kernels", "stacks", "tree")
_NOTABLY_SLOWER = 1.25


def build(whose: Attribution, options: Options) -> Table:
    profile, views = whose.profile, available(whose)
    table = Table("summary", COLUMNS, [asdict(finding) for finding in findings.find_all(whose)])
    steps, comparison = pace(profile), slow_step.compare_steps(whose)
    phases = steps and steps.phases
    table.beside = {
        "phases": {f"{n}_ns": whole(phases[f"{n}_ns"]) for n in PHASES} if phases else None,
        "phase_steps": steps.phase_steps if steps and phases else None,
        "step_ns": steps and whole(steps.mean_ns),
        "samples_per_second": steps and steps.samples_per_second,
        "device": profile.device and asdict(profile.device),
        "slowest_step": comparison,
        "memory_peaks": overview.memory_peaks(whose),
        "compilations": overview.compilations(profile),
        "threads": [asdict(thread) for thread in profile.thread_stacks],
    }
    table.title = overview.title(profile)
    table.lead = overview.sentences(whose, steps, table.beside)
    if comparison and comparison["wall_ns"] >= _NOTABLY_SLOWER * comparison["typical_wall_ns"]:
        table.lead.append(slow_step.in_words(comparison))
    if findings.FINDINGS and not table.rows:
        table.lead.append("No findings: nothing that hotstep looks for stands out.")
    if threads := threads_now(profile, most_frames=8):
        table.sections.append(threads)
    dearest = highlights.tables(whose, views)
    table.sections += dearest
    if not dearest and "stacks" in views:
        table.lead += overview.stack_sentences(whose)
    if views == ["summary"]:
        table.lead.append("Nothing was recorded.")
    deeper: tuple[str, ...] = (
        _DEEPER if "ops" in views else ("functions", "tree", "stacks", "kernels")
    )
    if len(profile.ranks) > 1:
        deeper = ("ranks", *deeper)
    table.commands = _commands([name for name in deeper if name in views], options.path)
    if steps and steps.left_out:
        but = "; device times are means over all the steps that they cover" * whose.has_device
        table.notes.append(
            f"A step's times leave out warm-up: the first and any that compiled{but}."
        )
    return table


def _commands(views: list[str], path: str | None) -> list[str]:
    if not views:
        return []
    first, *others = views[:4]
    if path is None:
        return [
            f"profile.{first}()" + f", or {', '.join(f'.{o}()' for o in others)}" * bool(others)
        ]
    return [f"hotstep show {path} --by {first}" + f"  # or by {', '.join(others)}" * bool(others)]


def screen(table: Table, whose: Attribution, options: Options) -> Table:
    keys = ("kind", "saving_ns", "module", "place", "message", "advice")
    return for_screen(table, keys, limit=options.limit)


VIEW = View(build, screen=screen)
