"""Updates all weights in one operator, or in a few."""

from typing import Any

from hotstep.tuning.changes.change import Change, Option, Plan
from hotstep.tuning.evidence import OPTIMIZER, Evidence


def fused_optimizer(names: list[str], mode: str) -> None:
    """Make these optimizers with fused=True or foreach=True."""
    import functools

    import torch

    def match_layouts(optimizer: Any) -> None:
        # Fused kernels walk memory, so a loaded state must lie as its weight does.
        for weight, state in optimizer.state.items():
            for key, value in state.items():
                if torch.is_tensor(value) and value.dim() and value.shape == weight.shape:
                    state[key] = torch.empty_like(weight, dtype=value.dtype).copy_(value)

    def change(optimizer_class: Any) -> None:
        initialise = optimizer_class.__init__

        @functools.wraps(initialise)
        def faster(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            kwargs = {key: kwargs[key] for key in kwargs if key not in ("fused", "foreach")}
            initialise(optimizer, *args, **kwargs, **{mode: True})
            optimizer.register_load_state_dict_post_hook(match_layouts)

        optimizer_class.__init__ = faster

    for name in names:
        change(getattr(torch.optim, name))


def plan(evidence: Evidence) -> Plan | str:
    optimizers = evidence.facts.optimizers
    options: list[Option] = []
    if not optimizers:
        return "the script has no optimizer"
    for mode in ("fused", "foreach"):
        able = (o for o in optimizers if mode in o["modes"] and o["mode"] not in ("fused", mode))
        if names := sorted({optimizer["name"] for optimizer in able}):
            edit = f"Give {' and '.join(names)} `{mode}=True`."
            arguments = {"names": names, "mode": mode}
            options.append(Option(edit, "optimizer", arguments, is_fallback=bool(options)))
    if not options:
        return "the optimizer already is as fused as it can be"
    share = evidence.share(OPTIMIZER)
    return Plan(options, share * 0.7, f"the optimizer takes {share:.0%}")


CHANGE = Change("fused-optimizer", fused_optimizer, plan)
