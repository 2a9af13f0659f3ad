"""Keeps freed memory in the process."""

import platform

from hotstep.tuning.changes.change import IDENTICAL, Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def allocator() -> None:
    """Keep freed memory, so that large tensors do not fault their pages in again in every step."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(-4, 0)  # M_MMAP_MAX: take large blocks from the heap too
        mallopt(-1, -1)  # M_TRIM_THRESHOLD: never shrink the heap
        mallopt(1, 0)  # M_MXFAST: or small freed blocks split the large ones, and the heap grows


def plan(evidence: Evidence) -> Plan | str:
    if platform.libc_ver()[0] != "glibc":
        return "its settings are glibc's"
    facts = evidence.facts
    edit = (
        "Before the model is made: `libc = ctypes.CDLL(None); libc.mallopt(-4, 0);"
        " libc.mallopt(-1, -1); libc.mallopt(1, 0)`."
    )
    promise = min(facts.system, facts.page_faults_per_second * _SECONDS_A_FAULT)
    return Plan([Option(edit, "torch")], promise, f"page faults take under {promise + 0.005:.0%}")


_SECONDS_A_FAULT = 100e-6  # at most: one for a huge page clears 2 MiB

CHANGE = Change("allocator", allocator, plan, IDENTICAL)
