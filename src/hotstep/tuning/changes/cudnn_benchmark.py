"""cuDNN's benchmark mode."""

from hotstep.tuning.changes.change import Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def cudnn_benchmark() -> None:
    """Let cuDNN time its algorithms for each new shape, and use the fastest."""
    import torch

    torch.backends.cudnn.benchmark = True


def plan(evidence: Evidence) -> Plan | str:
    if evidence.facts.device != "cuda":
        return "the model is not on a GPU"
    if "benchmark" in evidence.facts.settings:
        return "the script already uses it"
    share = evidence.share("convolution")
    edit = "After importing torch: `torch.backends.cudnn.benchmark = True`."
    return Plan([Option(edit, "torch")], share / 5, f"convolutions take {share:.0%}")


CHANGE = Change("cudnn-benchmark", cudnn_benchmark, plan)
