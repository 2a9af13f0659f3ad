"""What rounds of timings say: each variant's median and interval, and which are slower.

The machine's speed drifts, but little within a round, so variants are compared round by round.
Intervals come from order statistics and assume nothing of the noise's shape.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# Where code and data happen to lie in memory moves a timing by a few percent, however long it runs.
TIE = 0.05
_Z_99 = 2.576
_FEWEST_FOR_AN_INTERVAL = 8
_PRECISE = 0.02


@dataclass(frozen=True)
class Standing:
    name: str
    median_ns: float
    low_ns: float
    high_ns: float
    ratio: float
    verdict: str


@dataclass(frozen=True)
class Ranking:
    standings: list[Standing]  # fastest first
    settled: bool  # more rounds would change no verdict and no place


def rank(timings: Mapping[str, Sequence[float]]) -> Ranking:
    """`timings` has each variant's time for a call in every round."""
    names = list(timings)
    logs = np.log(np.maximum([timings[name] for name in names], 0.01))
    drift = np.median(logs - np.median(logs, axis=1, keepdims=True), axis=0)
    medians = np.median(logs - drift, axis=1) + np.median(drift)
    order = np.argsort(medians, kind="stable")
    best = order[0]
    standings = []
    for index in order:
        low, high = np.exp(_interval(logs[index]) - np.median(logs[index]) + medians[index])
        ratio = math.exp(medians[index] - medians[best])
        slower = ratio > 1 + TIE and _clearly_slower(logs[index], logs[best])
        verdict = "fastest" if index == best else "slower" if slower else "tie"
        median = math.exp(medians[index])
        standings.append(Standing(names[index], median, low, high, ratio, verdict))
    pairs = {*pairwise(order), *((best, index) for index in order[1:])}
    settled = all(_decided(logs[slow] - logs[fast]) for fast, slow in pairs)
    return Ranking(standings, settled and logs.shape[1] >= _FEWEST_FOR_AN_INTERVAL)


def _interval(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Holds the median 99 times in 100. Of a few values, it is their range."""
    outside = max(0, math.floor((len(values) - _Z_99 * math.sqrt(len(values)) - 1) / 2))
    return np.sort(values)[[outside, -1 - outside]]


def _clearly_slower(slow: NDArray[np.float64], fast: NDArray[np.float64]) -> bool:
    if len(slow) < _FEWEST_FOR_AN_INTERVAL:
        return bool(slow.min() > fast.max())
    return bool(_interval(slow - fast)[0] > 0)


def _decided(log_ratios: NDArray[np.float64]) -> bool:
    low, high = _interval(log_ratios)
    edge = math.log1p(TIE)
    return bool(low > edge or (low > -edge and high < edge) or high - low < _PRECISE)
