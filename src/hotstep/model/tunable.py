"""Which findings `hotstep tune` can try, and by which of its changes."""

CHANGES_FOR: dict[str, tuple[str, ...]] = {
    "precision": ("bfloat16", "tf32"),
    "slow-optimizer": ("fused-optimizer",),
    "memory-layout": ("channels-last",),
    "page-faults": ("allocator",),
    "device-allocator": ("device-allocator",),
    "debug-mode": ("debug-off",),
    "garbage-collection": ("gc-freeze",),
    "input-bound": ("loader-workers", "persistent-workers", "pinned-memory"),
    "slow-operator": ("threads", "flush-denormals"),
    "dispatch-bound": ("compile",),
    "launch-bound": ("compile",),
}


def how_to_try(kind: str) -> str | None:
    """A sentence for a finding's advice; None if the cure needs a person."""
    if kind not in CHANGES_FOR:
        return None
    return "`hotstep tune` can try this."
