"""Keeps a loader's workers from one epoch to the next."""

from typing import Any

from hotstep.tuning.changes.change import IDENTICAL, Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def persistent_workers() -> None:
    """Keep each DataLoader's workers between epochs."""
    import torch

    iterate = torch.utils.data.DataLoader.__iter__

    def persistently(loader: Any) -> Any:
        vars(loader)["persistent_workers"] = loader.num_workers > 0  # the setter refuses by now
        return iterate(loader)

    torch.utils.data.DataLoader.__iter__ = persistently


def plan(evidence: Evidence) -> Plan | str:
    facts = evidence.facts
    if not any(loader["passes"] > 1 and not loader["persistent"] for loader in facts.loaders):
        return "no DataLoader started again within a trial"
    option = Option("Give the DataLoader `persistent_workers=True`.", "loader made")
    return Plan([option], facts.loading / 2, f"waiting for batches takes {facts.loading:.0%}")


CHANGE = Change(
    "persistent-workers",
    persistent_workers,
    plan,
    IDENTICAL,
    builds_on="loader-workers",
    caution="Persistent workers do not see changes made to the data set between epochs.",
)
