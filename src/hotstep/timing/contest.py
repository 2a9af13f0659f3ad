"""The whole of a benchmark: try the variants out, time them and tabulate the outcome."""

import platform
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TypeVar

from hotstep.errors import HotstepError
from hotstep.model.table import Column, Row, Table
from hotstep.timing.backward import ForwardAndBackward
from hotstep.timing.inputs import Inputs, RandomState
from hotstep.timing.operators import Recorder, add_operators
from hotstep.timing.ranking import TIE, Ranking
from hotstep.timing.rounds import Rounds
from hotstep.timing.timers import DeviceTimer, timer_for
from hotstep.timing.trials import Trial, agreement, try_out
from hotstep.timing.values import loaded_torch
from hotstep.timing.variants import FAILURES, Variant, describe
from hotstep.version import __version__

COLUMNS = [
    Column("name", heading="variant"),
    Column("median_ns", "ns", "median"),
    Column("low_ns", "ns", "low"),
    Column("high_ns", "ns", "high"),
    Column("ratio", "ratio"),
    Column("verdict"),
    Column("same_result", "text", "same result"),
    Column("changes_inputs", "text", "changes inputs"),
    Column("ops"),
    Column("error"),
]
_SHOWN = ("name", "median_ns", "low_ns", "high_ns", "ratio", "verdict", "same_result")
_NAMES_SHOWN = 3

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def contest(
    makers: Mapping[str, Callable[[], Variant]],
    record: Recorder,
    *,
    budget_s: float,
    cold_cache: bool,
    backward: bool,
) -> Table:
    """The inputs, their gradients and the random generators are left as they were found."""
    errors: dict[str, str] = {}
    variants = _each(makers, lambda make: make(), errors)
    with ExitStack() as cleanup:
        inputs, seed = Inputs(variants.values()), RandomState()
        cleanup.callback(inputs.hand_back)
        cleanup.callback(seed.restore)
        if backward:
            for name, forward in variants.items():
                both = ForwardAndBackward(forward)
                cleanup.callback(both.hand_back)
                variants[name] = both.variant
        trials = _each(variants, lambda variant: try_out(variant, inputs, seed), errors)

        devices = {tensor.device for _, tensor in inputs.tensors}
        timer = timer_for(devices.union(*(trial.devices for trial in trials.values())))
        # Done for every variant alike, so that none is timed in a warmer cache than another.
        changed = {saved for trial in trials.values() for _, saved in trial.changed}
        chores = [saved.restore for saved in changed] + [timer.flush_cache] * cold_cache

        def prepare() -> None:
            for chore in chores:
                chore()

        rounds = Rounds(timer, isinstance(timer, DeviceTimer), prepare if chores else None)
        ranking = rounds.run({name: variants[name].loop for name in trials}, budget_s)
        errors |= rounds.errors
        if not ranking.standings:
            name = next(iter(makers))
            raise HotstepError(f"no variant could be timed: `{name}` raised {errors[name]}")
        table = _table(ranking, {name: trials[name] for name in rounds.timings}, errors)
        table.notes += _method_notes(rounds, ranking, cold_cache=cold_cache, backward=backward)
        table.run["rounds"], table.run["settled"] = len(rounds), ranking.settled
        add_operators(table, variants, record, inputs.restore)
    return table


def _each(
    items: Mapping[str, _In], action: Callable[[_In], _Out], errors: dict[str, str]
) -> dict[str, _Out]:
    done = {}
    for name, item in items.items():
        try:
            done[name] = action(item)
        except FAILURES as error:
            errors[name] = describe(error)
    return done


def _table(ranking: Ranking, trials: dict[str, Trial], errors: dict[str, str]) -> Table:
    blank: Row = dict.fromkeys(column.key for column in COLUMNS)
    first_name, first = next(iter(trials.items()))
    rows, notes = [], []
    for standing in ranking.standings:
        name, trial = standing.name, trials[standing.name]
        same, why = agreement(first, trial)
        if same is False:
            notes.append(f"The result of `{name}` differs from that of `{first_name}`: {why}.")
        elif same is None and trial is not first:
            notes.append(f"`{name}` was not checked against `{first_name}`: {why}.")
        if trial.changed:
            names = [changed for changed, _ in trial.changed]
            more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
            notes.append(f"`{name}` changes its inputs: {', '.join(names[:_NAMES_SHOWN])}{more}.")
        measured = {
            "name": name,
            "median_ns": round(standing.median_ns),
            "low_ns": round(standing.low_ns),
            "high_ns": round(standing.high_ns),
            "ratio": round(standing.ratio, 4),
            "verdict": standing.verdict,
            "same_result": same,
            "changes_inputs": bool(trial.changed),
        }
        rows.append(blank | measured)
    if any(trial.changed for trial in trials.values()):
        notes.append("Changed inputs were put back before every call, outside the timing.")
    for name, error in errors.items():
        rows.append(blank | {"name": name, "error": error})
        notes.append(f"`{name}` was not timed: it raised {error}")
    versions = {"hotstep": __version__, "python": platform.python_version()}
    if torch := loaded_torch():
        versions["torch"] = str(torch.__version__)
    screen = Table("bench", [column for column in COLUMNS if column.key in _SHOWN], rows)
    return Table("bench", list(COLUMNS), rows, notes, run={"versions": versions}, screen=screen)


def _method_notes(
    rounds: Rounds, ranking: Ranking, *, cold_cache: bool, backward: bool
) -> list[str]:
    how = [f"{len(rounds):,} rounds in random order", f"timed by {rounds.timer.description}"]
    if torch := loaded_torch():
        threads = torch.get_num_threads()
        how.append(f"with {threads} torch thread{'s' * (threads != 1)}")
    how += ["forward and backward together"] * backward
    how += ["the cache emptied before every call"] * cold_cache
    notes = [f"{', '.join(how)}. Within {TIE:.0%} of the fastest is a tie."]
    if not ranking.settled:
        notes.append(
            "The budget ended before the ranking settled, so a tie may hide a gap; "
            "a larger --budget can tell."
        )
    return notes
