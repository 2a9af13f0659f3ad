"""Treats denormal numbers as zero."""

from hotstep.tuning.changes.change import Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def flush_denormals() -> None:
    """Treat the tiniest numbers as zero: many CPUs are far slower on them."""
    import torch

    torch.set_flush_denormal(True)


def plan(evidence: Evidence) -> Plan | str:
    if not evidence.on_cpu:
        return "the model is not on the CPU"
    edit = "After importing torch, before any operator: `torch.set_flush_denormal(True)`."
    promise = 0.3 if evidence.facts.denormals else 0
    return Plan([Option(edit, "torch")], promise, "no denormal numbers were seen")


CHANGE = Change("flush-denormals", flush_denormals, plan)
