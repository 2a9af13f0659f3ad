"""One rank holds up the others."""

import re
from collections.abc import Iterator

from hotstep.model.ranks import excess, find_straggler
from hotstep.model.run import Rank
from hotstep.model.units import duration
from hotstep.views.findings.finding import Finding
from hotstep.views.findings.own_lines import NOWHERE, Place
from hotstep.views.findings.span import Span

_CAUSES_NAMED, _RANKS_NAMED = 2, 4


def find(span: Span) -> Iterator[Finding]:
    ranks = [rank for rank in span.profile.ranks if rank.rank is not None]
    if not (found := find_straggler(ranks)):
        return
    rank, gap = found
    causes = [(name, ns) for name, ns in excess(rank, ranks)[:_CAUSES_NAMED] if ns >= gap / 10]
    wait = f"{duration(gap)} a step" if rank.steps else duration(gap)
    message = f"The other ranks wait {wait} for rank {rank.rank}."
    busier = [other.rank for other in ranks if _work_ns(other) > _work_ns(rank)]
    if busier and 2 * sum(ns for _, ns in causes) < gap:
        causes = []
        listed = ", ".join(map(str, busier[:_RANKS_NAMED]))
        message += f" It has less work than {'ranks' if busier[1:] else 'rank'} {listed}."
        advice = (
            "So it arrives late. Look at what holds it up before the collectives or between"
            " steps, such as its data, logging or a busy machine."
        )
    elif causes:
        listed = " and ".join(f"{name:.60} (+{duration(ns)})" for name, ns in causes)
        message += f" It spends longer in {listed}."
        advice = "Share that work evenly among the ranks, or move it out of the step."
    else:
        advice = "It is slower at everything, so check its machine and the size of its batches."
    steps = 1 if span.steps else rank.steps or 1
    yield span.finding(
        "straggler",
        message,
        advice,
        _place(span, causes[0][0]) if causes else NOWHERE,
        saving_ns=gap * steps,
    )


def _work_ns(rank: Rank) -> int:
    return (rank.step_ns or 0) - (rank.waiting_ns or 0)


def _place(span: Span, cause: str) -> Place:
    """A rank names a function as `name (file:line)`, without the file's folder."""
    if named := re.fullmatch(r"(.*) \((.+):(\d+)\)", cause):
        for frame in span.profile.frames:
            if (frame.name, frame.file.rpartition("/")[2], str(frame.line)) == named.groups():
                return Place(frame.file, frame.line or None)
    return NOWHERE
