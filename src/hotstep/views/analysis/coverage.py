"""What a table's figures cover, and which side they are of, in words."""

from dataclasses import replace

from hotstep.model.table import Column
from hotstep.model.units import counted
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.loop import Loop
from hotstep.views.analysis.source import is_partial, is_recording, source_name

_HOST = (
    *("self_ns", "loop_self_ns", "total_ns", "own_ns", "percent", "forward_ns", "not_forward_ns"),
    *("backward_ns", "recompute_ns"),
)
_SHORTER = {"forward": "fwd", "backward": "bwd", "own %": "%"}


def everything(attribution: Attribution) -> str:
    profile, run, loop = attribution.profile, attribution.profile.run, Loop(attribution)
    text = "The whole run" if is_recording(profile) else f"The whole {source_name(profile)}"
    if run.steps:
        steps = counted(run.steps, "step")
        text += (
            f": {run.recorded_steps:,} recorded of {steps}" if is_partial(profile) else f": {steps}"
        )
    if run.steps and is_recording(profile):
        text += ", with set-up and warm-up"
    text += _ranks(loop)
    if run.device_steps:
        text += f"; on the device, {counted(run.device_steps, 'step')}"
    return f"{text}. See also --per-step." if loop.steps else f"{text}."


def one_step(loop: Loop) -> str:
    gap = " and the time before it" if loop.between_ns else ""
    return f"One step{gap}: the mean of {loop.steps:,} after warm-up{_ranks(loop)}."


def _ranks(loop: Loop) -> str:
    return f", summed over {loop.ranks:,} ranks" if loop.ranks > 1 else ""


def with_host_named(columns: list[Column]) -> list[Column]:
    """Beside a device, a bare "forward" would be read as the device's."""
    return [
        replace(c, heading=f"host {_SHORTER.get(c.heading, c.heading)}") if c.key in _HOST else c
        for c in columns
    ]


def device_first(columns: list[Column]) -> list[Column]:
    """Before the first host time, so that a narrow screen keeps them."""
    first = next((i for i, c in enumerate(columns) if c.key in _HOST), len(columns))
    later = sorted(columns[first:], key=lambda column: not column.key.startswith("device_"))
    return [*columns[:first], *later]
