"""Pins the memory of loaded batches."""

from typing import Any

from hotstep.tuning.changes.change import IDENTICAL, Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def pinned_memory() -> None:
    """Have each DataLoader put its batches in pinned memory, which copies to the device faster."""
    import functools

    import torch

    initialise = torch.utils.data.DataLoader.__init__

    @functools.wraps(initialise)
    def pinned(loader: Any, *args: Any, **kwargs: Any) -> None:
        initialise(loader, *args, **kwargs)
        loader.pin_memory = True

    torch.utils.data.DataLoader.__init__ = pinned


def plan(evidence: Evidence) -> Plan | str:
    if evidence.on_cpu:
        return "the model is not on a GPU"
    if all(loader["pinned"] for loader in evidence.facts.loaders):
        return "the script has no DataLoader without it"
    return Plan([Option("Give the DataLoader `pin_memory=True`.", "loader made")], 0.05, "")


CHANGE = Change("pinned-memory", pinned_memory, plan, IDENTICAL, builds_on="loader-workers")
