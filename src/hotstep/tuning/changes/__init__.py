"""The changes that `tune` can try. To add one, write a module with `CHANGE` and name it here."""

from importlib import import_module

from hotstep.tuning.changes.change import Change

# In the order that a launcher applies them. Of those that wrap the model, the first is innermost.
_MODULES = (
    "allocator",
    "device_allocator",
    "threads",
    "flush_denormals",
    "debug_off",
    "tf32",
    "cudnn_benchmark",
    "loader_workers",
    "persistent_workers",
    "pinned_memory",
    "fused_optimizer",
    "channels_last",
    "compile",
    "bfloat16",
    "gc_freeze",
)

CHANGES: tuple[Change, ...] = tuple(import_module(f"{__name__}.{m}").CHANGE for m in _MODULES)
