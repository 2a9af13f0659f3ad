"""Which changes stand clear of noise.

Two runs of one program can differ by half, all rows together, and a run's own steps give no sign
of it. So each run's speed is estimated from its rows and taken out, and a row is judged on what is
left: against floors found by experiment, and against the spread over steps, rows and repeats.
"""

import math
from dataclasses import dataclass

import numpy as np

from hotstep.model.nodes import Mask, Measures
from hotstep.views.diff.quick_step import weighted_median
from hotstep.views.diff.side import Measured

# For one pair of runs; both fall with the square root of the number of repeats.
_LEAST_CHANGE = math.log(1.12)
_LEAST_SHARE = 0.01  # of the whole
_STANDARD_ERRORS = 3
_LARGE_SHARE = 0.1
# A slower machine is not equally slower at everything.
_UNEVENNESS = 0.15
_LARGEST_MACHINE_SHIFT = math.log(1.8)
# A row that moved less than this, as a sleep does, took no part in the shift.
_UNMOVED = 0.015
# For a call that is slow in only some steps, as a share of the whole and a multiple of all others.
_OCCASIONAL_SHARE, _OCCASIONAL_LEAD = 0.1, 4
_LEAST_OVERALL_CHANGE = math.log(1.02)

_FEWEST_VOTERS, _ENOUGH_VOTERS = 3, 8
# A row votes on the shift from the first of these shares, and gains weight up to the second.
_VOTING_SHARES = (0.001, 0.05)
_BORROWED_DEGREES = 3
_ONE_IN_200 = 2.576
_SIGMAS_IN_MAD = 1.4826


@dataclass(frozen=True, eq=False)
class Judgement:
    known: Mask  # rows that have a measure of noise
    clear: Mask  # rows whose own change stands clear of it
    own_ns: Measures  # each row's change, net of the shift, at the speed of the runs before
    shift: float | None  # the ratio that rows share; None if they cannot tell
    least_change: float  # the smallest ratio that could have been clear, less 1
    least_ns: float
    whole_ns: float  # what shares are of


def judge(before: Measured, after: Measured, whole_ns: float, all_changed: bool) -> Judgement:
    """Rows are paired by position. `all_changed` says that repeats show the whole to have."""
    counts = len(before.mean_ns), len(after.mean_ns)
    repeated = sum(counts) > 2
    known = repeated | ~np.isnan(before.error_ns + after.error_ns)[0]
    known &= ~np.isnan(before.mean_ns.mean(axis=0) + after.mean_ns.mean(axis=0))
    gain = math.sqrt((1 / counts[0] + 1 / counts[1]) / 2)
    least_change, least_ns = _LEAST_CHANGE * gain, _LEAST_SHARE * gain * whole_ns

    # So small a time that it only keeps logarithms finite.
    nothing = max(whole_ns, 1) * 1e-6
    logs = np.log(np.fmax(np.vstack([before.typical_ns, after.typical_ns]), nothing))
    calls_ratio = np.log((after.calls.mean(axis=0) + 1e-9) / (before.calls.mean(axis=0) + 1e-9))
    recounted = np.abs(calls_ratio) > 0.02
    share = np.exp(logs.min(axis=0)) / max(whole_ns, 1)
    votes = _votes(np.where(known & ~recounted & (share > 1e-5), share, 0))
    speeds = weighted_median(logs - np.median(logs, axis=0), votes)
    shift = float(speeds[counts[0] :].mean() - speeds[: counts[0]].mean())
    old, new = np.split(logs - speeds[:, None] + speeds[: counts[0]].mean(), [counts[0]])
    change = _centre(new) - _centre(old)
    own_ns = np.exp(_centre(new)) - np.exp(_centre(old))

    if repeated:
        noise = _noise_of_repeats(old, new, votes) * math.sqrt(2) * gain
    else:
        errors = np.vstack([before.error_ns, after.error_ns]) / np.exp(logs)
        among_rows = _SIGMAS_IN_MAD * weighted_median(np.abs(change)[None], votes)[0]
        # A large row is the sum of many parts, so it strays less than the small rows that vote.
        among_rows = min(among_rows, _LEAST_CHANGE) / np.sqrt(np.maximum(share / _LARGE_SHARE, 1))
        noise = _STANDARD_ERRORS * np.fmax(np.hypot(*errors), among_rows)
    floor = math.hypot(least_change, _UNEVENNESS * min(abs(shift), _LARGEST_MACHINE_SHIFT))
    # Counts are exact, so time that follows them needs less to be believed.
    bar = np.maximum(floor, noise) / np.where(recounted & (calls_ratio * change > 0), 2, 1)
    clear = (np.abs(change) >= bar) & (np.abs(own_ns) >= least_ns)

    # Where the shift is the program's doing, or other rows are too slight to speak for the
    # machine, a row that was merely left behind has not changed.
    seen = change + shift
    doubtful = (share > 0.5) | (all_changed or abs(shift) > _LARGEST_MACHINE_SHIFT)
    moved = repeated | (np.abs(seen) > _UNMOVED)
    clear &= np.where(doubtful, seen * np.sign(change) >= least_change, moved)

    occasional_ns = _occasional_change(before, after, whole_ns)
    own_ns = np.where(clear | (occasional_ns == 0), own_ns, 0) + occasional_ns
    clear = known & (clear | (occasional_ns != 0))
    shared = math.exp(shift) if votes.any() else None
    return Judgement(known, clear, own_ns, shared, math.expm1(floor), least_ns, whole_ns)


def overall_change(before_ns: Measures, after_ns: Measures) -> float | None:
    """The change of the whole, as a fraction, if repeats set it clear of noise; else None."""
    degrees = len(before_ns) + len(after_ns) - 2
    if not degrees or min(before_ns.min(), after_ns.min()) <= 0:
        return None
    old, new = np.log(before_ns), np.log(after_ns)
    variance = (old.var() * len(old) + new.var() * len(new)) / degrees
    error = math.sqrt(variance * (1 / len(old) + 1 / len(new)))
    change = float(new.mean() - old.mean())
    clear = abs(change) > max(_student(_ONE_IN_200, degrees) * error, _LEAST_OVERALL_CHANGE)
    return math.expm1(change) if clear else None


def _votes(share: Measures) -> Measures:
    """No row may outvote the rest, or its own change would pass for the machine's."""
    if np.count_nonzero(share) < _FEWEST_VOTERS:
        return np.zeros(len(share))
    least = min(_VOTING_SHARES[0], np.sort(share)[-_ENOUGH_VOTERS:][0])
    return np.where(share >= least, np.sqrt(np.minimum(share, _VOTING_SHARES[1])), 0)


def _centre(repeats: Measures) -> Measures:
    """The mean, without the extremes once there are enough to spare."""
    spare = len(repeats) // 4
    return np.asarray(np.sort(repeats, axis=0)[spare : len(repeats) - spare].mean(axis=0))


def _noise_of_repeats(old: Measures, new: Measures, votes: Measures) -> Measures:
    """What a run's row may stray by. A few repeats can agree by luck, so rows pool spread."""
    degrees = len(old) + len(new) - 2
    squares = old.var(axis=0) * len(old) + new.var(axis=0) * len(new)
    usual = weighted_median(squares[None] / degrees, votes)[0]
    borrowed = _BORROWED_DEGREES if votes.any() else 0
    variance = (squares + borrowed * usual) / (degrees + borrowed)
    return np.asarray(_student(_ONE_IN_200, degrees + borrowed) * np.sqrt(variance))


def _occasional_change(before: Measured, after: Measured, whole_ns: float) -> Measures:
    """The change in what slow steps add, if it is one row's: a busy machine delays them all."""
    old, new = (np.median(side.lagging_ns, axis=0) for side in (before, after))
    change = new - old
    rest = np.maximum(old.sum() - old, new.sum() - new) + np.minimum(old, new)
    great = np.abs(change) > np.maximum(_OCCASIONAL_SHARE * whole_ns, _OCCASIONAL_LEAD * rest)
    return np.where(great, change, 0)


def _student(normal: float, degrees: int) -> float:
    """The quantile of Student's t that stands where `normal` does in the normal distribution."""
    tail = math.erfc(normal / math.sqrt(2))
    if degrees == 1:
        return 1 / math.tan(math.pi * tail / 2)
    if degrees == 2:
        return (1 - tail) * math.sqrt(2 / (tail * (2 - tail)))
    # Wallace's approximation, inverted.
    stretched = normal * (8 * degrees + 3) / (8 * degrees + 1)
    return math.sqrt(degrees * math.expm1(stretched**2 / degrees))
