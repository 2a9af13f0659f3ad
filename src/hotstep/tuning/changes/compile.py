"""torch.compile."""

from typing import Any

from hotstep.tuning.changes.change import Change, Option, Plan
from hotstep.tuning.evidence import OPTIMIZER, Evidence
from hotstep.tuning.runtime import around_models


def compile_models() -> None:
    """Compile each outermost module. The module itself, and so its checkpoints, stay as is."""
    import functools

    import torch

    @functools.cache
    def compiled(call: Any) -> Any:
        return torch.compile(lambda model, args, kwargs: call(model, *args, **kwargs))

    around_models(lambda call, model, args, kwargs: compiled(call)(model, args, kwargs))


def plan(evidence: Evidence) -> Plan | str:
    facts = evidence.facts
    if facts.compiled:
        return "the script already compiles"
    if "model" not in facts.sites:
        return "the script calls no module"
    # It fuses what lies between the large operators, and calls those as before.
    rest = 1 - facts.loading - evidence.share(OPTIMIZER, "product", "convolution", "recurrent")
    rest = max(rest, 0.2 if evidence.shares is None else 0)
    option = Option("After making the model: `model.compile()`.", "model")
    return Plan([option], rest / 5, f"what it could fuse takes {rest:.0%}")


CHANGE = Change("compile", compile_models, plan, compiles=True, moves_random=True)
