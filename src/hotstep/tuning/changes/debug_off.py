"""Switches debug modes off."""

from typing import Any

from hotstep.tuning.changes.change import Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def debug_off(modes: list[str]) -> None:
    """Keep these debug modes off, even where the script switches them on."""
    import os

    import torch

    if "anomaly" in modes:
        torch.set_anomaly_enabled = lambda *_, **__: None
    if "validation" in modes:
        initialise = torch.distributions.Distribution.__init__

        def unchecked(self: Any, *args: Any, **kwargs: Any) -> None:
            kwargs["validate_args"] = False
            initialise(self, *args[:2], **kwargs)

        torch.distributions.Distribution.__init__ = unchecked
    if "deterministic" in modes:
        torch.use_deterministic_algorithms = lambda *_, **__: None
        type(torch.backends.cudnn).deterministic = property(lambda _: False, lambda *_: None)
    if "blocking" in modes:
        os.environ.pop("CUDA_LAUNCH_BLOCKING", None)


_MODES = {  # what each might save, and its edit
    "anomaly": (0.5, "Remove the anomaly detection."),
    "blocking": (0.3, "Unset `CUDA_LAUNCH_BLOCKING`."),
    "validation": (
        0.1,
        "At the start: `torch.distributions.Distribution.set_default_validate_args(False)`.",
    ),
    "deterministic": (0.05, "Remove the request for deterministic algorithms."),
}


def plan(evidence: Evidence) -> Plan | str:
    modes = [mode for mode in _MODES if mode in evidence.facts.settings]
    if not modes:
        return "no debug mode is on"
    option = Option(" ".join(_MODES[mode][1] for mode in modes), modes[0], {"modes": modes})
    return Plan([option], _MODES[modes[0]][0], "")


CHANGE = Change(
    "debug-off", debug_off, plan, caution="debug-off also drops what those modes check or promise."
)
