"""Expandable segments in the CUDA caching allocator."""

import os

from hotstep.tuning.changes.change import IDENTICAL, Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def device_allocator() -> None:
    """Let the device's allocator grow its segments, instead of freeing and allocating them."""
    import os

    name = "PYTORCH_ALLOC_CONF" if "PYTORCH_ALLOC_CONF" in os.environ else "PYTORCH_CUDA_ALLOC_CONF"
    os.environ[name] = ",".join(filter(None, [os.environ.get(name), "expandable_segments:True"]))


def plan(evidence: Evidence) -> Plan | str:
    if evidence.facts.device != "cuda":
        return "the model is not on a GPU"
    names = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
    if any("expandable_segments" in os.environ.get(name, "") for name in names):
        return "the environment already chooses"
    edit = "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True` in the environment."
    return Plan([Option(edit, "torch")], 0, "steps do not wait for the device's allocator")


CHANGE = Change("device-allocator", device_allocator, plan, IDENTICAL)
