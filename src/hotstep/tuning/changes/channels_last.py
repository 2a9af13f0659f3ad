"""Runs convolutions in the channels_last layout."""

from typing import Any

from hotstep.tuning.changes.change import Change, Option, Plan
from hotstep.tuning.evidence import Evidence


def channels_last() -> None:
    """Give convolutions their images in channels_last. Weights, and so checkpoints, stay as is."""
    import torch

    def change(layer: Any, dimensions: int, layout: Any) -> None:
        forward = layer.forward

        def in_layout(self: Any, input: Any) -> Any:
            if isinstance(input, torch.Tensor) and input.dim() == dimensions:
                input = input.contiguous(memory_format=layout)
            return forward(self, input)

        layer.forward = in_layout

    change(torch.nn.Conv2d, 4, torch.channels_last)
    change(torch.nn.Conv3d, 5, torch.channels_last_3d)


def plan(evidence: Evidence) -> Plan | str:
    share = evidence.share("convolution")
    if not share:
        return "the model has no convolution"
    edit = "Give the model its images as `images.contiguous(memory_format=torch.channels_last)`."
    return Plan([Option(edit, "model")], share * 0.4, f"convolutions take {share:.0%}")


CHANGE = Change("channels-last", channels_last, plan, moves_random=True)
