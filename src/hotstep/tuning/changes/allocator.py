"""Keeps freed memory in the process."""

import platform

from hotstep.tuning.changes.change import IDENTICAL, Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def allocator(megabytes: int) -> None:
    """Keep freed memory, so that large tensors do not fault their pages in again in every step."""
    import ctypes

    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        libc.malloc.restype = ctypes.c_void_p
        libc.mallopt(-1, -1)  # M_TRIM_THRESHOLD: never shrink the heap
        libc.mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD: the most that glibc raises it to by itself
        libc.mallopt(1, 0)  # M_MXFAST: or small freed blocks split the large ones
        # Larger tensors get this much of the heap, which costs nothing until it is used. Without
        # a limit, each small tensor that the script keeps could strand a large block.
        libc.mallopt(-4, 0)  # M_MMAP_MAX
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(megabytes << 20))))
        libc.mallopt(-4, 65536)


def plan(evidence: Evidence) -> Plan | str:
    if platform.libc_ver()[0] != "glibc":
        return "its settings are glibc's"
    facts = evidence.facts
    edit = "Copy `allocator` from the launcher, and call it likewise before the model is made."
    option = Option(edit, "torch", {"megabytes": int(_ROOM * facts.host_peak_bytes) >> 20})
    promise = min(facts.system, facts.page_faults_per_second * _SECONDS_A_FAULT)
    return Plan([option], promise, f"page faults take under {promise + 0.005:.0%}")


_ROOM = 1.5  # times the peak, since a heap has gaps
_SECONDS_A_FAULT = 100e-6  # at most: one for a huge page clears 2 MiB

CHANGE = Change("allocator", allocator, plan, IDENTICAL)
