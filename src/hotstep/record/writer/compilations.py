"""Adds what probes/compilations.py found."""

from dataclasses import replace

import numpy as np

from hotstep.model.frames import Kind
from hotstep.model.profile import Profile
from hotstep.model.run import GraphBreak
from hotstep.record.spool.records import Compiled, CompilingSteps
from hotstep.record.writer.capture import Capture, NodeMap


def add_to(profile: Profile, capture: Capture, _node_of: NodeMap) -> Profile:
    found = [one for _, one in sorted(dict(capture.records.all(Compiled)).items())]
    # Dynamo's clock also ran while the collector's stood still.
    measured = profile.nodes.self_ns[profile.is_kind(Kind.COMPILE)].sum()
    reported = sum(one.duration_ns for one in found)
    if profile.run.steps == profile.run.recorded_steps and 0 < measured < reported:
        found = [replace(c, duration_ns=int(c.duration_ns * measured / reported)) for c in found]
    # The collector has marked the recorded steps that compiled, and not seen the others.
    steps, compiling = profile.steps, capture.records.last(CompilingSteps)
    compiled = np.isin(steps.index, [*compiling.indices] if compiling else []) & (steps.count == 1)
    steps = replace(steps, warmup=np.maximum(steps.warmup, compiled))
    breaks = [one for one in capture.records.all(GraphBreak) if one.stack]
    return replace(profile, steps=steps, compilations=found, graph_breaks=breaks)
