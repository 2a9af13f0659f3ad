"""Judges a run's losses or outputs against the baseline's.

A difference of rounding can grow from step to step, and how fast is the program's own affair. So
what exceeds a class's tolerance is held against a baseline run whose weights were nudged by as
much as that class moves a number.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from hotstep.tuning.changes.change import IDENTICAL, LOWER_PRECISION, ROUNDING
from hotstep.tuning.trial.orders import RESEED, Report

# By class: the relative deviation that needs no more proof, and the nudge.
_TOLERANCE = {IDENTICAL: 0.0, ROUNDING: 1e-4, LOWER_PRECISION: 3e-2}
_NUDGE = {ROUNDING: 1e-6, LOWER_PRECISION: 2.0**-8}
_GROWTH = 10  # times what a nudged or a repeated baseline shows; both are one draw of many
_SPREAD = 3  # times what other random numbers do


@dataclass(frozen=True)
class Agreement:
    numerics: str | None  # None if the results go beyond the class, or cannot be compared
    deviation: float | None  # the largest, relative to the size of the results
    steps: int = 0  # that were compared
    other_random: bool = False
    objection: str | None = None


def deviations(baseline: Report, run: Report) -> list[float]:
    """By step. It ends where an inference starts to feed on outputs that have parted ways."""
    pairs = list(zip(baseline.steps, run.steps, strict=False))
    sizes = [_size([x for x in step.values if math.isfinite(x)]) for step, _ in pairs]
    # A loss may cross zero, so none counts as smaller than the typical one.
    typical = fmean(sizes) if sizes else 0.0
    found: list[float] = []
    for (ours, theirs), size in zip(pairs, sizes, strict=True):
        if found and any(found) and ours.inputs != theirs.inputs and ours.random == theirs.random:
            break
        if len(ours.values) != len(theirs.values):
            found.append(math.inf)
            continue
        gaps = [_gap(a, b) for a, b in zip(ours.values, theirs.values, strict=True)]
        found.append(_size(gaps) / (max(size, typical) or 1))
    return found


def not_finite(baseline: Report, run: Report) -> str | None:
    for index, (ours, theirs) in enumerate(zip(baseline.steps, run.steps, strict=False)):
        if all(map(math.isfinite, ours.values)) and not all(map(math.isfinite, theirs.values)):
            return f"it gives NaN or infinity in step {index}"
    return None


def judge(
    baselines: Sequence[Report],
    run: Report,
    allowed: str,
    moves_random: bool,
    disturbed: Callable[[float | str], Report | None],
) -> Agreement:
    """`disturbed` gives a baseline run with that disturbance, and is called only if need be."""
    baseline = baselines[0]
    if not any(step.values for step in baseline.steps):
        return Agreement(None, None)
    if objection := not_finite(baseline, run):
        return Agreement(None, None, objection=objection)
    found = deviations(baseline, run)
    largest, steps = max(found), len(found)
    if not largest:
        return Agreement(IDENTICAL, 0.0, steps)
    repeats = [deviations(baseline, other) for other in baselines[1:]]
    with_other_random = Agreement(
        allowed if allowed == LOWER_PRECISION else None, largest, steps, True
    )
    parted = _where_random_parts(baseline, run)
    if (beyond := _first_beyond(found, _TOLERANCE[allowed], repeats)) is None:
        is_repeatable = all(_where_random_parts(baseline, b) == math.inf for b in baselines[1:])
        is_other = is_repeatable and parted < steps
        return with_other_random if is_other else Agreement(allowed, largest, steps)
    other_random = parted <= beyond
    if not other_random and allowed in _NUDGE and (nudged := disturbed(_NUDGE[allowed])):
        repeats.append(deviations(baseline, nudged))
        if (beyond := _first_beyond(found, _TOLERANCE[allowed], repeats)) is None:
            return Agreement(allowed, largest, steps)
    draws = len({step.random for step in baseline.steps}) > 1
    if (other_random or (moves_random and draws)) and (reseeded := disturbed(RESEED)):
        spread = deviations(baseline, reseeded)
        if fmean(found) <= _TOLERANCE[allowed] + _SPREAD * fmean(spread) < math.inf:
            return with_other_random
    objection = f"step {beyond} deviates by {found[beyond]:.2g}, which is beyond `{allowed}`"
    if math.isinf(found[beyond]):
        objection = f"step {beyond} gives other results altogether"
    return Agreement(None, largest if math.isfinite(largest) else None, steps, False, objection)


def _where_random_parts(baseline: Report, run: Report) -> float:
    pairs = enumerate(zip(baseline.steps, run.steps, strict=False))
    return next((index for index, (a, b) in pairs if a.random != b.random), math.inf)


def _first_beyond(found: list[float], tolerance: float, repeats: list[list[float]]) -> int | None:
    for index, deviation in enumerate(found):
        # When a difference takes off is a matter of chance, so the later steps count too.
        reach = 1 if index == 0 else 2 * index + 1
        usual = max((d for repeat in repeats for d in repeat[:reach] if d < math.inf), default=0)
        if deviation > tolerance + _GROWTH * usual:
            return index
    return None


def _gap(a: float, b: float) -> float:
    if a == b or (math.isnan(a) and math.isnan(b)):
        return 0.0
    return abs(a - b) if math.isfinite(a - b) else math.inf


def _size(values: list[float]) -> float:
    return math.hypot(*values) / math.sqrt(len(values)) if values else 0.0
