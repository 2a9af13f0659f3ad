"""Folded stacks, outermost frame first. The number is host nanoseconds where there are any."""

from collections import Counter

from hotstep.formats.exports.metrics import Stacks, encodable, metrics, name_of
from hotstep.model.frames import Frame
from hotstep.model.profile import Profile


def render(profile: Profile) -> bytes:
    labels = [_label(frame) for frame in profile.frames]
    frames, stacks = profile.nodes.frame.tolist(), Stacks(profile)
    weights: Counter[str] = Counter()
    for node, value in enumerate(metrics(profile)[0].values):
        if value:
            weights[";".join(labels[frames[each]] for each in stacks.of(node))] += value
    return "".join(f"{stack} {weight}\n" for stack, weight in weights.items()).encode()


def _label(frame: Frame) -> str:
    """As py-spy writes a frame. The format has no escapes, so its separators are replaced."""
    line = f":{frame.line}" if frame.line else ""
    label = name_of(frame) + (f" ({encodable(frame.file)}{line})" if frame.file else "")
    return "".join(c if c.isprintable() else " " for c in label.replace(";", ",")).strip() or "?"
