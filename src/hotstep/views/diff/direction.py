"""Whether a row changed in forward or in backward, by the same evidence as its verdict."""

import numpy as np

from hotstep.model.nodes import Measures
from hotstep.views.analysis.rows import divide
from hotstep.views.diff.matching import Paired
from hotstep.views.diff.verdicts import Judgement


def share_in_backward(rows: Paired, judged: Judgement, on_device: bool) -> Measures:
    """For each row, the two ends of the share of its change; NaN where the runs cannot tell."""
    time, backward = (
        ("device_ns", "device_backward_ns") if on_device else ("mean_ns", "backward_ns")
    )
    change_ns, backward_ns = rows.change(time), rows.change(backward)
    beyond_quick_steps = _share(
        backward_ns - rows.change("typical_backward_ns"), change_ns - rows.change("typical_ns")
    )
    # A verdict that quick steps did not give comes from a stall in a few steps.
    share = np.where(np.isin(judged.words, ("slower", "faster")), beyond_quick_steps, np.nan)
    share = np.where(on_device | ~judged.known, _share(backward_ns, change_ns), share)
    ends = np.where(np.isnan(judged.own_ratio), share, _in_quick_steps(rows, judged))
    return np.where(np.add(*rows.means(backward)) > 0, ends, np.nan).T


def _in_quick_steps(rows: Paired, judged: Judgement) -> Measures:
    """Either direction may sleep, so what the verdict gave the machine can be split many ways."""
    (old_backward, new_backward), (old, new) = map(
        rows.means, ("typical_backward_ns", "typical_ns")
    )
    machine_ns = new / judged.own_ratio - old
    sign, size = np.sign(machine_ns), np.abs(machine_ns)
    rate = np.fmax(sign * (judged.machine - 1), divide(size, old))  # for a part that never sleeps
    ends = np.fmin(size, rate * old_backward), np.fmax(size - rate * (old - old_backward), 0)
    own_ns = new - old - machine_ns
    return np.array([_share(new_backward - old_backward - sign * ns, own_ns) for ns in ends])


def _share(part: Measures, change: Measures) -> Measures:
    return divide(part * np.sign(change), np.abs(change))
