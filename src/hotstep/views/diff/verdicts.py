"""Which rows changed, and their order.

A row is held against what the machine alone would have made of it. The reference work says how much
slower the machine was, to within a margin. Rows may narrow that margin, and never leave it.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotstep.model.nodes import Mask, Measures
from hotstep.views.analysis.rows import divide, largest_first
from hotstep.views.diff import noise
from hotstep.views.diff.clock import Clocks
from hotstep.views.diff.matching import Paired

# For one pair of runs; these fall with the square root of the number of repeats.
_LEAST_CHANGE, _LEAST_DEVICE_CHANGE = math.log(1.12), math.log(1.06)
_LEAST_SHARE = 0.01  # of the whole
# A kernel can keep one speed for a whole run, and another in the next, while other rows stay level.
_LEAST_KERNEL_CHANGE = math.log(1.25)
_LARGE_SHARE, _VERY_LARGE_SHARE = 0.025, 0.1
_UNMOVED = 0.015
_QUICK_STEPS = (0.1, 0.4)  # the quantiles between which a node's quick time was taken
_NEARLY_ALL = 0.8
_UNFELT = 0.6  # of the machine's change, by a row that is one kernel
_UNSURE_LOSS = 0.25  # of the time that a row lost to other processes
# For a call that is slow in only some steps, as a share of the whole and a multiple of all others.
_OCCASIONAL_SHARE, _OCCASIONAL_LEAD = 0.1, 4
_RARE_CALLS = 0.5  # a step
# A change that the device hid moves the device's idle time by less than this share of a step.
_HIDDEN = 0.05

_FEWEST_VOTERS, _ENOUGH_VOTERS = 3, 8
# A row has a say in what is usual from the first of these shares, and gains up to the second.
_VOTING_SHARES = (0.001, 0.05)
_BORROWED_DEGREES = 3
_SIGMAS_IN_MAD = 1.4826


@dataclass(frozen=True, eq=False)
class Judgement:
    """Of the host's times, or of the device's."""

    words: NDArray[np.str_]  # slower, faster, same or unknown
    known: Mask  # rows that have a measure of noise
    own_ns: Measures  # the change that the machine does not explain, at its speed before
    own_ratio: Measures  # a quick step over what the machine made of it; NaN if that is not clear
    machine: float  # the ratio that the rows' work was expected to change by; 1 if they ignore it
    shared: float | None  # the ratio that most rows did change by; None if they are too few
    least_change: float  # the smallest ratio that could have been clear, less 1
    least_ns: float
    whole: float  # what the clock, helped by these rows' counts, sets clear of noise


@dataclass(frozen=True, eq=False)
class Verdicts:
    words: NDArray[np.str_]
    by_device: Mask  # rows that are judged by their device time
    order: NDArray[np.intp]  # without rows that took no time on either side
    clear_share: float  # what the rows that changed add to the whole; NaN if none can be judged
    main: Judgement  # of the times that the table leads with


def decide(rows: Paired, clocks: Clocks, per_step: bool, only_device: bool) -> Verdicts:
    unpaired = rows.added | rows.removed
    whole_ns = clocks.means("raw_ns")[0] * rows.before.first.ranks
    if only_device:
        main = _on_device(rows, clocks, np.nansum(rows.means("device_ns")[0]))
    else:
        main = _on_host(rows, clocks)
    change_ns = rows.change("device_ns" if only_device else "mean_ns")
    words, own_ns, known = main.words, np.where(unpaired, change_ns, main.own_ns), main.known
    size, by_device = np.abs(change_ns), np.full(len(words), only_device)

    on_device_ns = 0.0
    if rows.has_device and not only_device:
        felt = _share_on_the_host(rows, clocks, np.sign(own_ns))
        words = np.where((felt == 0) & known, "same", words)
        size, own_ns = size * felt, own_ns * felt
        # A launch costs the host the same however long its kernel runs.
        device, device_ns = _on_device(rows, clocks, whole_ns), rows.change("device_ns")
        bar = np.maximum(device.least_ns, device.least_change * rows.means("device_ns")[0])
        stands_out = (device.words != "same") & (device.known | (np.abs(device_ns) > bar))
        by_device = stands_out & ((words == "same") | (np.abs(device_ns) > size))
        words, size = np.where(by_device, device.words, words), np.fmax(size, np.abs(device_ns))
        known = np.where(by_device, device.known, known)
        on_device_ns = device.own_ns[stands_out & device.known].sum()
        if not clocks.on_device:  # then the step feels only what the host waits for
            waited_ns = rows.change("waiting_ns").sum()
            on_device_ns = np.clip(on_device_ns, min(waited_ns, 0), max(waited_ns, 0))
        own_ns = own_ns * ((main.words != "same") | unpaired)

    # Such as a finaliser that happened to run in only one of the two.
    rare = per_step & (np.fmax(*rows.means("calls")) < _RARE_CALLS)
    real = ~(rare & (size < main.least_ns) & known)
    words = np.select([rows.added & real, rows.removed & real], ["added", "removed"], words)
    words = np.where(unpaired & ~real, "same", words)

    changed = known & ~np.isin(words, ("same", "unknown"))
    in_step = np.array([not label.get("process") for label in rows.labels], bool)
    clear_ns = np.nansum(own_ns[in_step & changed]) + on_device_ns if known.any() else math.nan
    # A large row that only went along with the machine must not stand above the cause.
    leads = (words != "same") & ((size >= main.least_ns) | ~known | (changed & ~unpaired))
    sure = leads & (changed | ~known)
    ran = np.any([m > 0 for m in (*rows.means("mean_ns"), *rows.means("calls"), size)], axis=0)
    order = largest_first(leads + sure.astype(np.float64), size, keep=ran)
    whole_ns = min(whole_ns, np.nansum(rows.means("typical_ns")[0][in_step]) or whole_ns)
    if clocks.on_device:
        whole_ns = clocks.means("wall_ns")[0] * rows.before.first.ranks
    return Verdicts(words, by_device, order, float(clear_ns / max(whole_ns, 1)), main)


def _share_on_the_host(rows: Paired, clocks: Clocks, direction: Measures) -> Measures:
    """Of each row's change. None of it counts unless it kept the device waiting longer, or less."""
    wall_ns, busy_ns = clocks.means("wall_ns"), clocks.means("device_ns")
    idle_change_ns = (wall_ns[1] - busy_ns[1]) - (wall_ns[0] - busy_ns[0])
    change_ns, waiting_ns = rows.change("mean_ns"), rows.change("waiting_ns")
    least_ns, waits = _HIDDEN * min(wall_ns), np.abs(waiting_ns) > np.abs(change_ns) / 2
    # A longer wait for slower kernels belongs to the kernels.
    kernels_ns = np.nan_to_num(busy_ns[1] - busy_ns[0]) * rows.before.first.ranks
    left_ns = change_ns - np.clip(waiting_ns, min(kernels_ns, 0), max(kernels_ns, 0))
    share = np.clip(np.nan_to_num(divide(np.abs(left_ns), np.abs(change_ns)), nan=1), 0, 1)
    unseen = (direction * idle_change_ns < least_ns) & (waits | clocks.on_device)
    return np.where(unseen | ((share < 0.5) & (direction * left_ns < least_ns)), 0, share)


class _Times:
    """One measure of both sides. Changes are logarithms of after over before."""

    def __init__(
        self, times: list[Measures], errors: list[Measures], whole_ns: float, may_vote: Mask
    ) -> None:
        counts = [len(side) for side in times]
        self.repeated, self.gain = sum(counts) > 2, noise.gain(*counts)
        needed = np.vstack(times if self.repeated else times + errors)
        self.known: Mask = np.asarray(~np.isnan(needed).any(axis=0))
        self.least_ns = _LEAST_SHARE * self.gain * whole_ns
        nothing = max(whole_ns, 1) * 1e-6  # which only keeps logarithms finite
        logs = [np.log(np.fmax(side, nothing)) for side in times]
        self.share = np.exp(np.vstack(logs).min(axis=0)) / max(whole_ns, 1)
        self.votes = _votes(np.where(self.known & may_vote & (self.share > 1e-5), self.share, 0))

        # Repeats are of one program, so what all their rows differ by is not the program's.
        speeds = [noise.weighted_median(s - np.median(s, axis=0), self.votes) for s in logs]
        old, new = (s - (v - v.mean())[:, None] for s, v in zip(logs, speeds, strict=True))
        self.old_ns, self.new_ns = np.exp(noise.centre(old)), np.exp(noise.centre(new))
        self.change = np.log(self.new_ns / self.old_ns)
        self.shared = self.usual(self.change)
        self.drift = noise.UNMEASURED_MACHINE  # how far two sides of one program can be apart
        if self.repeated:
            degrees = sum(counts) - 2
            self.drift = min(self.drift, noise.student(degrees) * noise.error_of_repeats(*speeds))
            # A few repeats can agree by luck, so rows pool their spread.
            squares = old.var(axis=0) * len(old) + new.var(axis=0) * len(new)
            borrowed = _BORROWED_DEGREES if self.votes.any() else 0
            variance = (squares + borrowed * self.usual(squares / degrees)) / (degrees + borrowed)
            self.noise = noise.student(degrees + borrowed) * np.sqrt(2 * variance) * self.gain
        else:
            relative = errors[0][0] / self.old_ns, errors[1][0] / self.new_ns
            self.noise = noise.STANDARD_ERRORS * np.hypot(*relative)

    def usual(self, values: Measures) -> float:
        return float(noise.weighted_median(values[None], self.votes)[0])

    def words(self, clear: Mask, own_ns: Measures, doubtful: Mask | bool) -> NDArray[np.str_]:
        cases = [~self.known, clear & (own_ns > 0), clear, doubtful]
        return np.select(cases, ["unknown", "slower", "faster", "unknown"], "same")


def _on_device(rows: Paired, clocks: Clocks, whole_ns: float) -> Judgement:
    """The host's neighbours do not slow a kernel, so nothing is taken out."""
    nobody = np.zeros(len(rows.labels), bool)
    times = _Times(rows.both("device_ns"), rows.both("device_error_ns"), whole_ns, nobody)
    floor, own_ns = _LEAST_DEVICE_CHANGE * clocks.gain, times.new_ns - times.old_ns
    clear = np.abs(times.change) >= np.maximum(floor, times.noise)
    words = times.words(clear & (np.abs(own_ns) >= times.least_ns), own_ns, False)
    return Judgement(
        words,
        times.known,
        own_ns,
        own_ratio=np.full(len(words), np.nan),
        machine=1,
        shared=None,
        least_change=math.expm1(floor),
        least_ns=times.least_ns,
        whole=clocks.clear(),
    )


def _on_host(rows: Paired, clocks: Clocks) -> Judgement:
    ranks = rows.before.first.ranks
    whole_ns = clocks.means("raw_ns")[0] * ranks
    whole_ns = min(whole_ns, np.nansum(rows.means("typical_ns")[0]) or whole_ns)
    old_calls, new_calls = rows.means("calls")
    calls_change = np.log((new_calls + 1e-9) / (old_calls + 1e-9))
    recounted = (np.abs(calls_change) > 0.02) & ~rows.uncounted
    times = _Times(rows.both("typical_ns"), rows.both("error_ns"), whole_ns, ~recounted)
    seen = times.change

    foretold_ns = times.old_ns * np.where(old_calls * new_calls > 0, np.exp(calls_change), 1)
    whole = clocks.clear(math.log(foretold_ns.sum() / times.old_ns.sum()) if len(seen) else 0)
    low, high, agreed = _machine(times, clocks, whole)
    lowest_ns, highest_ns = _expected(rows, times, clocks, low, high)
    expected_ns = np.clip(times.new_ns, lowest_ns, highest_ns)
    own = np.log(times.new_ns / expected_ns)
    own_ns = times.old_ns * np.expm1(own)

    floor, strays = _LEAST_CHANGE * times.gain, times.noise
    if clocks.has_reference and not agreed:
        floor = max(floor, noise.REFERENCE_MARGIN * times.gain)
    floor = math.hypot(floor, noise.UNEVENNESS * max(-low, high))
    if not times.repeated and not whole:
        among_rows = _SIGMAS_IN_MAD * times.usual(np.abs(seen - times.shared))
        # A large row is the sum of many parts, so it strays less than the small rows that vote.
        parts = np.maximum(times.share * (1 - _one_kernel(rows)) / _LARGE_SHARE, 1)
        parts = np.maximum(parts, times.share / _VERY_LARGE_SHARE)
        strays = np.fmax(strays, noise.STANDARD_ERRORS * min(among_rows, floor) / np.sqrt(parts))
    # Counts are exact, so time that follows them needs less to be believed.
    bar = np.maximum(floor, strays) / np.where(recounted & (calls_change * own > 0), 2, 1)
    # So does a row that went with a whole that is known to have changed.
    went_along = (whole * own > 0) & (np.abs(seen) >= bar) & (not agreed)
    went_along &= abs(times.shared - whole) < abs(whole) / 2
    eased = np.where(went_along, 0.5, 1)
    beyond = (np.abs(own) >= bar * eased) & (np.abs(own_ns) >= times.least_ns * eased)
    # Only other rows that went with the machine can show that one fell behind. They cannot if it is
    # most of the step, or if the program changed as a whole.
    on_trust = agreed & (times.share < 0.5) & (not whole)
    moved = times.repeated | (np.abs(seen) > _UNMOVED)
    clear = beyond & np.where(on_trust, moved, seen * np.sign(own) >= bar / 2)
    if not times.repeated and not whole:
        clear &= recounted | (np.abs(own) >= _LEAST_KERNEL_CHANGE * _one_kernel(rows))
    visible = (np.abs(seen) >= bar) & (np.abs(times.new_ns - times.old_ns) >= times.least_ns)
    doubtful = visible & (beyond | (not agreed) | (np.abs(seen - (low + high) / 2) > 2 * bar))

    occasional_ns = _occasional_change(rows, whole_ns)
    own_ns = np.where(clear | (occasional_ns == 0), own_ns, 0) + occasional_ns
    return Judgement(
        times.words(clear | (occasional_ns != 0), own_ns, doubtful),
        times.known,
        own_ns,
        own_ratio=np.where(clear & (occasional_ns == 0), np.exp(own), np.nan),
        machine=math.exp((low + high) / 2),
        shared=math.exp(times.shared) if times.votes.any() else None,
        least_change=math.expm1(floor),
        least_ns=times.least_ns,
        whole=whole,
    )


def _machine(times: _Times, clocks: Clocks, whole: float) -> tuple[float, float, bool]:
    """The least and the most that the machine changed by, and whether the rows agree with it."""
    if not clocks.has_reference:
        # What most rows did may be the machine's or the program's, so it stays in doubt.
        doubt = times.shared if times.votes.any() or times.repeated else clocks.measured
        doubt = float(np.clip(np.nan_to_num(doubt), -times.drift, times.drift))
        return min(doubt, 0), max(doubt, 0), False
    low, high = (clocks.machine_in_steps(*pair) for pair in (_QUICK_STEPS[::-1], _QUICK_STEPS))
    margin = math.hypot(noise.REFERENCE_MARGIN, noise.UNEVENNESS * max(-low, high))
    margin *= math.sqrt(times.gain)
    is_programs = False
    if whole:  # what the clock has given to the program is not the machine's
        margin = min(margin, abs(clocks.program) / 4)
        is_programs = (times.shared - (low + high) / 2) / whole > 0.5
    if times.votes.any():
        if low - margin <= times.shared <= high + margin and not is_programs:
            return times.shared, times.shared, True
        # A program that spins until a deadline is on a CPU, and takes as long on any machine.
        busy = clocks.means("cpu_ns")[0] > _NEARLY_ALL * clocks.means("raw_ns")[0]
        if busy and abs(times.shared) <= _UNMOVED:
            return 0, 0, False
    return (low, high, False) if whole else (low - margin / 2, high + margin / 2, False)


def _expected(
    rows: Paired, times: _Times, clocks: Clocks, low: float, high: float
) -> tuple[Measures, Measures]:
    """The least and the most that each row would take after, were only the machine to blame."""
    ranks, old_ns = rows.before.first.ranks, times.old_ns
    raw_ns, preempted_ns, cpu_ns, work_ns = (
        np.array(clocks.means(name)) * ranks
        for name in ("raw_ns", "preempted_ns", "cpu_ns", "work_ns")
    )
    in_step = np.array([not label.get("process") for label in rows.labels], bool)
    # Which rows sleep is not known, only how much of the whole does.
    waiting_ns = raw_ns[0] - preempted_ns[0] - cpu_ns[0]
    least_work = np.maximum(old_ns - waiting_ns, 0) * in_step
    # A row that is one kernel, such as a product, can feel a neighbour far less than Python does.
    least_work *= 1 - _UNFELT * _one_kernel(rows)
    most_work = np.where(in_step, np.minimum(old_ns, work_ns[0]), old_ns)
    effects = [work * math.expm1(end) for work in (least_work, most_work) for end in (low, high)]

    # A quick step escapes other processes, except in calls that outlast a time slice.
    lost = []  # the most of each row, as a share
    for side, ns in enumerate((old_ns, times.new_ns)):
        left_ns = max(ns[in_step].sum() - (raw_ns - preempted_ns)[side], 0)
        lost.append(np.minimum(left_ns / ns, min(preempted_ns[side] / max(raw_ns[side], 1), 0.99)))
    ratio, unsure = (1 - lost[0]) / (1 - lost[1]), 1 + _UNSURE_LOSS * np.maximum(*lost)
    lowest_ns = (old_ns + np.min(effects, axis=0)) * np.minimum(ratio, 1) / unsure
    return lowest_ns, (old_ns + np.max(effects, axis=0)) * np.maximum(ratio, 1) * unsure


def _one_kernel(rows: Paired) -> Measures:
    """From 0 for a row with half its time in one operator, or less, to 1 for one with all."""
    share = np.nan_to_num(divide(rows.means("operator_ns")[0], rows.means("mean_ns")[0]))
    return np.asarray(np.clip(2 * share - 1, 0, 1))


def _votes(share: Measures) -> Measures:
    """No row may outvote the rest."""
    if np.count_nonzero(share) < _FEWEST_VOTERS:
        return np.zeros(len(share))
    least = min(_VOTING_SHARES[0], np.sort(share)[-_ENOUGH_VOTERS:][0])
    return np.where(share >= least, np.sqrt(np.minimum(share, _VOTING_SHARES[1])), 0)


def _occasional_change(rows: Paired, whole_ns: float) -> Measures:
    """The change in what slow steps add, if it is one row's: a busy machine delays them all."""
    old, new = (np.median(side, axis=0) for side in rows.both("lagging_ns"))
    change = new - old
    rest = np.maximum(old.sum() - old, new.sum() - new) + np.minimum(old, new)
    great = np.abs(change) > np.maximum(_OCCASIONAL_SHARE * whole_ns, _OCCASIONAL_LEAD * rest)
    return np.where(great, change, 0)
