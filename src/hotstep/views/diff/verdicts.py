"""Each row's verdict and its place in the table."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hotstep.model.nodes import Mask
from hotstep.views.analysis.rows import largest_first
from hotstep.views.diff.noise import Judgement, judge
from hotstep.views.diff.paired import Paired
from hotstep.views.diff.side import Measured

_RARE_CALLS = 0.5  # a step


@dataclass(frozen=True, eq=False)
class Verdicts:
    words: NDArray[np.str_]
    by_device: Mask  # rows whose change is mainly of device time
    order: NDArray[np.intp]  # without rows that took no time on either side
    clear_ns: float  # what the rows that changed add to the whole


def decide(rows: Paired, host: Judgement, per_step: bool) -> Verdicts:
    change_ns = rows.change("mean_ns")
    size = np.abs(change_ns)
    words = _words(host)
    # Such as a finaliser that happened to run in only one of the two.
    rare = per_step & (np.fmax(*rows.means("calls")) < _RARE_CALLS)
    real = ~(rare & (size < host.least_ns) & host.known)
    words[rows.added & real], words[rows.removed & real] = "added", "removed"
    unpaired = rows.added | rows.removed

    in_step = np.array([not label.get("process") for label in rows.labels], bool)
    own_ns = np.where(unpaired, change_ns, host.own_ns)
    clear_ns = np.nansum(own_ns[in_step & host.known & (words != "same")])

    by_device = np.zeros(len(words), bool)
    if rows.has_device:
        # A launch costs the host the same however long its kernel runs.
        device = judge(_on_device(rows.old), _on_device(rows.new), host.whole_ns, all_changed=True)
        device_size = np.abs(rows.change("device_ns"))
        bar = np.maximum(device.least_ns, device.least_change * rows.means("device_ns")[0])
        stands_out = np.where(device.known, device.clear, device_size > bar)
        by_device = stands_out & ~unpaired & ((words == "same") | (device_size > size))
        words = np.where(by_device, _words(device), words)
        size = np.fmax(size, device_size)

    # A large row that only went along with the machine must not stand above the cause.
    leads = (words != "same") & ((size >= host.least_ns) | host.clear | ~host.known)
    ran = np.any([m > 0 for m in (*rows.means("mean_ns"), *rows.means("calls"), size)], axis=0)
    order = largest_first(leads.astype(np.float64), size, keep=ran)
    return Verdicts(words, by_device, order, float(clear_ns))


def _words(judgement: Judgement) -> NDArray[np.str_]:
    direction = np.where(judgement.own_ns > 0, "slower", "faster")
    return np.where(judgement.known, np.where(judgement.clear, direction, "same"), "unknown")


def _on_device(rows: Measured) -> Measured:
    unsampled = np.full_like(rows.error_ns, np.nan)
    return replace(
        rows, typical_ns=rows.device_ns, error_ns=unsampled, lagging_ns=rows.lagging_ns * 0
    )
