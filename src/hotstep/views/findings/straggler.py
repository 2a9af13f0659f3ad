"""One rank holds up the others."""

import re
from collections.abc import Iterator

from hotstep.model.ranks import excess, find_straggler
from hotstep.model.units import duration
from hotstep.views.findings.finding import Finding
from hotstep.views.findings.own_lines import NOWHERE, Place
from hotstep.views.findings.span import Span

_CAUSES_NAMED = 2


def find(span: Span) -> Iterator[Finding]:
    ranks = [rank for rank in span.profile.ranks if rank.rank is not None]
    if not (found := find_straggler(ranks)):
        return
    rank, gap = found
    causes = [(name, ns) for name, ns in excess(rank, ranks)[:_CAUSES_NAMED] if ns >= gap / 10]
    message = (
        f"The other ranks wait {duration(gap)}{' a step' * bool(rank.steps)} for rank {rank.rank}."
    )
    if causes:
        listed = " and ".join(f"{name:.60} (+{duration(ns)})" for name, ns in causes)
        message += f" It spends longer in {listed}."
    advice = (
        "Share that work evenly among the ranks, or move it out of the step. If they all do the"
        " same work, check that rank's machine."
    )
    steps = (span.steps or rank.steps) if rank.steps else 1
    yield span.finding(
        "straggler",
        message,
        advice,
        _place(span, causes[0][0]) if causes else NOWHERE,
        saving_ns=gap * steps,
    )


def _place(span: Span, cause: str) -> Place:
    """A rank names a function as `name (file:line)`, without the file's folder."""
    if named := re.fullmatch(r"(.*) \((.+):(\d+)\)", cause):
        for frame in span.profile.frames:
            if (frame.name, frame.file.rpartition("/")[2], str(frame.line)) == named.groups():
                return Place(frame.file, frame.line or None)
    return NOWHERE
