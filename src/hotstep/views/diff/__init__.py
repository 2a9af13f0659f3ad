"""What changed between two profiles, or two sets of repeats, and whether it is more than noise."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from hotstep.errors import HotstepError
from hotstep.model.profile import Profile
from hotstep.model.table import Table
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.samples import is_sampled
from hotstep.views.analysis.selection import for_screen, select
from hotstep.views.analysis.source import run_facts
from hotstep.views.diff import comparability, sample_counts
from hotstep.views.diff.aspects import ASPECTS, Aspect
from hotstep.views.diff.changes import changes
from hotstep.views.diff.run_times import run_times, steps_compared
from hotstep.views.diff.screen import screen
from hotstep.views.diff.side import measure


def diff(
    before: Sequence[Profile],
    after: Sequence[Profile],
    by: str | None = None,
    *,
    limit: int | None = None,
    names: tuple[str, str] = ("the profile before", "the profile after"),
) -> Table:
    """Each side is one profile, or the ranks of a job, or repeats of either.

    The key columns of a row are those after the change, unless it was removed.
    """
    before, after = _repeats(before), _repeats(after)
    per_step = all(steps_compared(profile) for profile in (*before, *after))
    only_counts = by in (None, "functions") and all(map(is_sampled, (*before, *after)))
    if only_counts:
        by, table = "functions", sample_counts.count_changes(before, after)
    else:
        sides = [[Attribution(profile) for profile in side] for side in (before, after)]
        table = _changes(sides, ASPECTS[by := _choose(by, sides, names)])
    table.beside = {"by": by, **table.beside}
    table.run = run_facts(after[0]) | {"before": run_facts(before[0])}
    table.notes = [
        *comparability.warnings(before, after),
        *comparability.basis(before, after, per_step),
        *table.notes,
        *comparability.own_notes(before, after),
    ]
    table = select(table, limit=limit)
    if only_counts:
        table.screen = for_screen(table, sample_counts.SHOWN, limit=limit)
    else:
        table.screen = screen(table, ASPECTS[by].keys, limit)
    return table


def diff_by(before: Sequence[Profile], after: Sequence[Profile], aspect: Aspect) -> Table:
    """The rows and verdicts for a grouping that is none of ASPECTS."""
    return _changes([list(map(Attribution, _repeats(side))) for side in (before, after)], aspect)


def _changes(sides: list[list[Attribution]], aspect: Aspect) -> Table:
    per_step = all(steps_compared(attribution.profile) for side in sides for attribution in side)
    times = partial(run_times, per_step=per_step, on_device=aspect.on_device)
    old, new = (
        measure([times(attribution) for attribution in side], aspect.group) for side in sides
    )
    table = changes(old, new, aspect, per_step)
    if any(
        (attribution.nodes.self_ns[attribution.on_side_thread] > 0).any()
        for s in sides
        for attribution in s
    ):
        table.notes.append("Left out: side threads that run no operator, which mostly wait.")
    return table


def check_name(by: str | None) -> None:
    if by is not None and by not in ASPECTS:
        raise HotstepError(f"there is no diff by {by!r}; choose one of {', '.join(ASPECTS)}")


def _repeats(profiles: Sequence[Profile]) -> list[Profile]:
    """One profile a run: the first of each rank make the first run, and so on."""
    by_rank = defaultdict(list)
    for profile in profiles:
        by_rank[profile.run.rank].append(profile)
    if len(by_rank) == 1:
        return list(profiles)
    from hotstep.model.merge import merge  # only ranks need it

    if len({len(repeats) for repeats in by_rank.values()}) > 1:
        return [merge(profiles)]
    return [merge(ranks) for ranks in zip(*by_rank.values(), strict=True)]


def _choose(by: str | None, sides: list[list[Attribution]], names: tuple[str, str]) -> str:
    check_name(by)

    def lacks(view: str, side: list[Attribution]) -> str | None:
        for attribution in side:
            if reason := ASPECTS[view].view.lacks(attribution):
                return reason
            if not (attribution.nodes.self_ns > 0).any() and not attribution.has_device:
                return "it has no times"
        return None

    old, new = ([view for view in ASPECTS if not lacks(view, side)] for side in sides)
    common = [view for view in old if view in new]
    if not common:
        has = [", ".join(views) or "no times to compare" for views in (old, new)]
        raise HotstepError(
            f"no view in common: {names[0]} has {has[0]}, and {names[1]} has {has[1]}; "
            "record both in the same way"
        )
    for name, side in zip(names, sides, strict=True):
        if by and (reason := lacks(by, side)):
            raise HotstepError(
                f"{name}: no diff by {by}, because {reason}; both can give {', '.join(common)}"
            )
    return by or common[0]
