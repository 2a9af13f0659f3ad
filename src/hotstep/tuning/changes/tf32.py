"""TensorFloat-32 for float32 products."""

from hotstep.tuning.changes.change import LOWER_PRECISION, Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def tf32() -> None:
    """Let float32 matrix products use the GPU's tensor cores."""
    import torch

    torch.set_float32_matmul_precision("high")


def plan(evidence: Evidence) -> Plan | str:
    facts = evidence.facts
    if "tf32" not in facts.fast_types:
        return "the model is not on a GPU that has TF32"
    if "tf32" in facts.settings or not facts.float32:
        return "the script already uses lower precision"
    share = evidence.share("product", "attention")
    edit = 'After importing torch: `torch.set_float32_matmul_precision("high")`.'
    return Plan([Option(edit, "torch")], share / 2, f"matrix products take {share:.0%}")


CHANGE = Change("tf32", tf32, plan, LOWER_PRECISION)
