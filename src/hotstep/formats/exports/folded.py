"""Folded stacks, outermost frame first. The number is host nanoseconds where there are any."""

from collections.abc import Iterator

import numpy as np

from hotstep.formats.exports.metrics import encodable, metrics, name_of
from hotstep.formats.exports.stacks import callers, leading_to, spell
from hotstep.model.call_paths import merge_call_paths
from hotstep.model.frames import Frame
from hotstep.model.profile import Profile


def pieces(profile: Profile) -> Iterator[bytes]:
    values = metrics(profile)[0].values
    numbers: dict[str, int] = {}  # frames that read alike are one
    by_frame = [numbers.setdefault(_label(frame), len(numbers)) for frame in profile.frames]
    words = [f";{label}".encode() for label in numbers]
    label = np.array(by_frame)[profile.nodes.frame]
    paths = merge_call_paths(callers(profile), label)
    weights, last = paths.sum(values), label[paths.first_node].tolist()
    order = leading_to(paths, weights > 0)
    for path, stack in spell(paths, order, weights > 0, lambda path: words[last[path]]):
        yield stack[1:]
        yield b" %d\n" % weights[path]


def _label(frame: Frame) -> str:
    """As py-spy writes a frame. The format has no escapes, so its separators are replaced."""
    line = f":{frame.line}" if frame.line else ""
    label = name_of(frame) + (f" ({encodable(frame.file)}{line})" if frame.file else "")
    return "".join(c if c.isprintable() else " " for c in label.replace(";", ",")).strip() or "?"
