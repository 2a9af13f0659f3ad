"""A diff of sampled stacks that have counts and no times."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hotstep.model.profile import Profile
from hotstep.model.table import Column, Table
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.rows import largest_first, tabulate
from hotstep.views.analysis.selection import PLACE
from hotstep.views.diff.aspects import ASPECTS
from hotstep.views.diff.matching import pair
from hotstep.views.diff.overall import Overall
from hotstep.views.diff.run_times import run_times
from hotstep.views.diff.side import Side, measure

SHOWN = ("name", "before_samples", "after_samples", "change_samples", "verdict", PLACE.key)
_ASPECT = ASPECTS["functions"]


def count_changes(before: Sequence[Profile], after: Sequence[Profile]) -> Table:
    old, new = _side(before), _side(after)
    rows = pair(old, new, _ASPECT.match)
    change, unmeasured = rows.change("mean_ns"), np.full(len(rows.labels), np.nan)
    old_samples, new_samples = rows.where_present("mean_ns")
    measures = {
        **{Column(f"{when}_ns", "ns"): unmeasured for when in ("before", "after")},
        **{Column(f"{when}_calls", "count"): unmeasured for when in ("before", "after")},
        Column("before_samples", "count", "before"): old_samples,
        Column("after_samples", "count", "after"): new_samples,
        Column("change_samples", "count", "change"): change,
    }
    verdicts = np.select([rows.added, rows.removed], ["added", "removed"], "unknown").tolist()
    labels = [label | {"verdict": word} for label, word in zip(rows.labels, verdicts, strict=True)]
    table = tabulate("diff", _ASPECT.keys, labels, measures, largest_first(np.abs(change)))
    table.columns += [Column("verdict"), Column("moved_from", "path", "moved from")]
    totals = (f"{np.nansum(side.rows.mean_ns.mean(axis=0)):,.0f}" for side in (old, new))
    table.lead = [f"The samples went from {' to '.join(totals)}."]
    table.notes = ["These are counts of samples: they compare only at the same sampling rate."]
    table.beside["overall"] = vars(Overall(before_repeats=len(before), after_repeats=len(after)))
    return table


def _side(profiles: Sequence[Profile]) -> Side:
    """With counts standing where times do, so that functions are paired as ever."""
    counted = (
        replace(profile, nodes=replace(profile.nodes, self_ns=profile.nodes.stack_samples))
        for profile in profiles
    )
    runs = [run_times(Attribution(profile), per_step=False) for profile in counted]
    return measure(runs, _ASPECT.group)
