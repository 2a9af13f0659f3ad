"""Loads batches in worker processes."""

import math
import os
from typing import Any

from hotstep.tuning.changes.change import IDENTICAL, Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def loader_workers(count: int) -> None:
    """Give each DataLoader this many workers. Not a stream: each worker would repeat it."""
    import functools

    import torch

    initialise = torch.utils.data.DataLoader.__init__

    @functools.wraps(initialise)
    def with_workers(loader: Any, *args: Any, **kwargs: Any) -> None:
        initialise(loader, *args, **kwargs)
        if not isinstance(loader.dataset, torch.utils.data.IterableDataset):
            loader.num_workers = max(loader.num_workers, count)
            loader.prefetch_factor = loader.prefetch_factor or 2

    torch.utils.data.DataLoader.__init__ = with_workers


def plan(evidence: Evidence) -> Plan | str:
    facts = evidence.facts
    loaders = [loader for loader in facts.loaders if not loader["stream"]]
    if not loaders:
        return "the script has no DataLoader over an indexed data set"
    now = loaders[0]["workers"]
    # Enough to keep up with the rest of the step, and twice that. Workers may wait for a disk,
    # so there can be more of them than cores.
    enough = math.ceil(max(now, 1) * facts.loading / max(1 - facts.loading, 0.01)) + now
    most = max(2 * len(os.sched_getaffinity(0)), now + 1)
    options = [
        Option(f"Give the DataLoader `num_workers={n}`.", "loader made", {"count": n})
        for n in sorted({min(max(factor * enough, now + 1), most) for factor in (1, 2)})
    ]
    return Plan(options, facts.loading * 0.8, f"waiting for batches takes {facts.loading:.0%}")


CHANGE = Change("loader-workers", loader_workers, plan, IDENTICAL)
