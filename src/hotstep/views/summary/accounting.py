"""The parts of the run: imports, set-up, steps, the time between them, and what follows."""

from dataclasses import asdict, fields

import numpy as np

from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE
from hotstep.model.run import Accounting, Run
from hotstep.model.table import Row
from hotstep.model.units import duration
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.loop import Loop
from hotstep.views.analysis.rows import whole
from hotstep.views.analysis.source import is_recording

_WORDS = {
    "imports_ns": "imports",
    "setup_ns": "set-up",
    "steps_ns": "steps",
    "between_steps_ns": "between steps",
    "after_ns": "after the last step",
}
_LEAST_SHARE = 0.005


def parts(attribution: Attribution) -> Row:
    """A source that did not keep them gives those that its steps and its tree show."""
    profile, nodes, steps = attribution.profile, attribution.nodes, attribution.profile.steps
    if profile.run.accounting:
        return asdict(profile.run.accounting)
    known: Row = dict.fromkeys(field.name for field in fields(Accounting))
    if is_recording(profile):
        importing = (attribution.nearest(Kind.IMPORT) != NONE) & attribution.in_main
        before_ns = nodes.self_ns - np.nan_to_num(nodes.steady_self_ns)
        known["imports_ns"] = whole(before_ns[importing].sum() / Loop(attribution).ranks)
    if len(steps):
        known["steps_ns"] = whole(steps.wall_ns.sum())
        known["between_steps_ns"] = whole(steps.between_ns.sum())
    return known


def in_words(known: Row, run: Run, ranks: int) -> str | None:
    times = {_WORDS[key]: ns for key, ns in known.items() if ns}
    overhead_ns = (run.overhead_ns or 0) / ranks
    rest_ns = 0 if run.accounting else (run.wall_ns or 0) - overhead_ns - sum(times.values())
    times["the rest"] = rest_ns + (0 if run.steps else times.pop("set-up", 0))
    least_ns = max(_LEAST_SHARE * sum(times.values()), 1)
    listed = [
        f"{name} {duration(ns)}".replace(" ", "\xa0")
        for name, ns in times.items()
        if ns >= least_ns or name == "steps"
    ]
    said = [f"The run: {', '.join(listed)}."] if len(listed) > 1 else []
    if run.overhead_ns:
        said.append(f"{duration(run.overhead_ns)} of overhead is subtracted; --raw puts it back.")
    return " ".join(said) or None
