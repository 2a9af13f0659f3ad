"""Autocast to bfloat16, with the operators that it slows kept in float32."""

from typing import Any

from hotstep.tuning.changes.change import LOWER_PRECISION, Change, Option, Plan
from hotstep.tuning.evidence import Evidence
from hotstep.tuning.runtime import around_models


def bfloat16(device: str, in_float32: list[str]) -> None:
    """Run each outermost module under autocast, and hand its results back in float32."""
    import functools
    import inspect

    import torch

    def widen(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.float() if value.dtype == torch.bfloat16 else value
        if isinstance(value, dict):
            for key, item in list(value.items()):
                if (wider := widen(item)) is not item:
                    value[key] = wider
        elif isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(map(widen, value))
        elif type(value) in (tuple, list):
            return type(value)(map(widen, value))
        return value

    def lowered(call: Any, model: Any, args: Any, kwargs: Any) -> Any:
        weight = next(model.parameters(), None)
        if torch.is_autocast_enabled(device) or weight is None or weight.dtype != torch.float32:
            return call(model, *args, **kwargs)
        with torch.autocast(device, torch.bfloat16):
            return widen(call(model, *args, **kwargs))

    def keep_in_float32(owner: Any, name: str) -> None:
        function = getattr(owner, name)

        def wide(*args: Any, **kwargs: Any) -> Any:
            if not torch.is_autocast_enabled(device):
                return function(*args, **kwargs)
            with torch.autocast(device, enabled=False):
                return function(*widen(args), **widen(kwargs))

        setattr(owner, name, wide)

    def lower_generate(model_class: Any, /, **options: Any) -> None:
        # Around the whole of it, autocast converts each weight once, and not for every token.
        super(nn.Module, model_class).__init_subclass__(**options)
        if inspect.isfunction(generate := inspect.getattr_static(model_class, "generate", None)):
            model_class.generate = functools.wraps(generate)(
                lambda self, /, *args, **kwargs: lowered(generate, self, args, kwargs)
            )

    nn = torch.nn
    nn.Module.__init_subclass__ = classmethod(lower_generate)
    around_models(lowered)
    if "attention" in in_float32:
        keep_in_float32(nn.functional, "scaled_dot_product_attention")
    for layer in (nn.Conv1d, nn.Conv2d, nn.Conv3d) if "convolution" in in_float32 else ():
        keep_in_float32(layer, "forward")
    for layer in (nn.RNN, nn.LSTM, nn.GRU) if "recurrent" in in_float32 else ():
        keep_in_float32(layer, "forward")


_MAY_SLOW = {
    "attention": "`scaled_dot_product_attention`",
    "recurrent": "the recurrent layers",
    "convolution": "the convolutions",
}


def plan(evidence: Evidence) -> Plan | str:
    facts = evidence.facts
    if "bfloat16" not in facts.fast_types:
        return "this hardware has no instructions for bfloat16"
    if not facts.float32:
        return "no model runs in float32"
    share = evidence.share("product", *_MAY_SLOW)
    # A family is worth keeping apart only if lowering the rest still leaves something to gain.
    families = [f for f in _MAY_SLOW if evidence.shares and 0 < evidence.share(f) < share - 0.05]
    choices = [[], *([family] for family in families), *([families] if families[1:] else [])]
    options = [_option(facts.device, kept) for kept in (choices if evidence.on_cpu else [[]])]
    return Plan(options, share * 0.6, f"products and convolutions take {share:.0%}")


def _option(device: str, kept: list[str]) -> Option:
    edit = f'Call the model inside `with torch.autocast("{device}", torch.bfloat16):`'
    if kept:
        parts = " and ".join(_MAY_SLOW[family] for family in kept)
        edit += (
            f', with {parts} on `.float()` inputs in `torch.autocast("{device}", enabled=False)`'
        )
    return Option(edit + ".", "model", {"device": device, "in_float32": kept})


CHANGE = Change("bfloat16", bfloat16, plan, LOWER_PRECISION)
