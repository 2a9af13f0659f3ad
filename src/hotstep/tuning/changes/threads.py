"""The number of threads that an operator uses."""

from hotstep.tuning.changes.change import Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def threads(count: int) -> None:
    """Run operators on this many threads, whatever the script asks for."""
    import os

    import torch

    choose, main = torch.set_num_threads, os.getpid()
    choose(count)
    torch.set_num_threads = lambda asked: choose(count if os.getpid() == main else asked)


def plan(evidence: Evidence) -> Plan | str:
    now, cores = evidence.facts.threads, evidence.facts.cores
    counts = sorted({1, max(now // 2, 1), cores} - {now}, key=lambda count: abs(count - now))
    if not counts:
        return "the script has one core, or OMP_NUM_THREADS gives it one thread"
    options = [
        Option(f"After importing torch: `torch.set_num_threads({n})`.", "torch", {"count": n})
        for n in counts
    ]
    return Plan(options, 0.1 if evidence.on_cpu else 0, "the model runs on the device")


CHANGE = Change("threads", threads, plan)
