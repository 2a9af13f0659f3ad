"""Compares the speed of two sets of runs. The unit is the run, since a process has its own luck."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from hotstep.tuning.trial.orders import Report

_LEAST_NOISE = 0.015  # between runs, however well a few happen to agree
# Student's t at 97.5%, by degrees of freedom. The first is generous, since noise has a floor.
_T = {1: 4.3, 2: 3.2, 3: 2.8, 4: 2.6, 6: 2.45, 10: 2.2, 30: 2.0}


@dataclass(frozen=True)
class Speedup:
    ratio: float
    low: float
    high: float


def loop_steps(runs: Sequence[Report]) -> list[int]:
    """The steps that are after warm-up in every run. All runs are timed over the same steps."""
    count = min(len(run.steps) for run in runs)
    # Caches and heaps settle after the first step, and loaders have batches in hand.
    first = 1 if count <= 4 else max(2, count // 8)
    return [i for i in range(first, count) if not any(run.steps[i].compiled for run in runs)]


def step_seconds(runs: Sequence[Report]) -> list[float]:
    """The mean step of each run, without what other programs took where that can be told."""
    steps, solitary = loop_steps(runs), all(run.solitary for run in runs)
    return [
        max(fmean(s.seconds - (s.waited if solitary else 0) for s in chosen), 1e-9)
        for chosen in ([run.steps[i] for i in steps] for run in runs)
    ]


def compare(
    before: Sequence[Report], after: Sequence[Report], repeats: Iterable[Sequence[Report]] = ()
) -> Speedup:
    """`repeats` are further sets of like runs, which tell more of the noise."""
    times = [math.log(seconds) for seconds in step_seconds([*before, *after])]
    groups = [times[: len(before)], times[len(before) :]]
    gain = fmean(groups[0]) - fmean(groups[1])
    groups += [[math.log(s) for s in step_seconds(runs)] for runs in repeats if len(runs) > 1]
    freedom = sum(len(group) - 1 for group in groups)
    squares = sum((time - fmean(group)) ** 2 for group in groups for time in group)
    noise = max(math.sqrt(squares / freedom), _LEAST_NOISE) if freedom else 4 * _LEAST_NOISE
    t = _T[max(known for known in _T if known <= max(freedom, 1))]
    margin = t * noise * math.sqrt(1 / len(before) + 1 / len(after))
    return Speedup(math.exp(gain), math.exp(gain - margin), math.exp(gain + margin))
