"""Each node's time in a step that nothing disturbed.

Other programs only ever add time. A long row can be interrupted in every step, but each of its
nodes seldom is, so it is the nodes that are taken at a low percentile, and rows are their sums.
"""

import numpy as np

from hotstep.model.nodes import Measures
from hotstep.model.profile import Profile

FEWEST_STEPS = 3
QUICK = 0.25
_RARE = 0.15  # calls a step
_PACE_SETTERS = 200


def quick_step(profile: Profile, raw: Profile) -> tuple[Measures, Measures]:
    """The times as measured, and their standard errors. `raw` is `profile.raw()`."""
    samples = np.nan_to_num(raw.step_samples).astype(np.float64)
    paced = samples / _pace(samples)[:, None]
    # A sleep or a wait takes as long whatever the machine's pace.
    samples = np.where(_spread(paced) < _spread(samples), paced, samples)
    margin = np.sqrt(QUICK * (1 - QUICK) / len(samples))
    levels = np.clip([QUICK - margin, QUICK, QUICK + margin], 0, 1)
    low, typical, high = np.quantile(samples, levels, axis=0)
    error = (high - low) / 2

    # What only some steps run counts for its share of the steps, if it is more than a one-off.
    ran = np.count_nonzero(profile.step_samples > 0, axis=0)
    some = np.flatnonzero((ran >= FEWEST_STEPS) & (ran < (1 - levels[0]) * len(samples)))
    first = len(samples) - ran[some]
    ranks = first + (QUICK * ran[some]).astype(np.intp)
    ordered = np.sort(samples[:, some], axis=0)
    when_run, share = ordered[ranks, np.arange(len(some))], ran[some] / len(samples)
    typical[some] = low[some] + share * (when_run - low[some])
    error[some] = (when_run - low[some]) * np.sqrt(share * (1 - share) / len(samples))

    # A call that is made in few steps, as at each epoch, may have missed the sample. Its count is
    # exact, so it is taken at its mean, and each call is assumed to vary by as much as it takes.
    calls, steps = raw.nodes.steady_calls / max(len(raw.ranks), 1), raw.run.steady_steps or 0
    rare = (calls >= FEWEST_STEPS) & (calls < _RARE * steps)
    typical[rare] = raw.nodes.steady_self_ns[rare] / steps
    error[rare] = typical[rare] / np.sqrt(calls[rare])
    return typical, error


def _spread(samples: Measures) -> Measures:
    low, high = np.quantile(samples, [0.1, 0.75], axis=0)
    return np.asarray(high - low)


def _pace(samples: Measures) -> Measures:
    """How much slower than in a quick step the machine was, in each step."""
    usual = np.quantile(samples, QUICK, axis=0)
    setters = np.argsort(usual)[-_PACE_SETTERS:]
    setters = setters[usual[setters] > 0]
    if len(setters) < FEWEST_STEPS:
        return np.ones(len(samples))
    pace = weighted_median(samples[:, setters] / usual[setters], np.sqrt(usual[setters]))
    return np.where(pace > 0, pace / max(np.quantile(pace, QUICK), 1e-3), 1)


def weighted_median(values: Measures, weights: Measures) -> Measures:
    """Of each row of `values`; 0 if there is no weight."""
    values, weights = values[:, weights > 0], weights[weights > 0]
    if not len(weights):
        return np.zeros(len(values))
    medians = []
    for row in values:
        order = np.argsort(row)
        midpoints = np.cumsum(weights[order]) - weights[order] / 2
        medians.append(np.interp(weights.sum() / 2, midpoints, row[order]))
    return np.array(medians)
