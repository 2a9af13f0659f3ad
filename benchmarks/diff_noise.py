"""How often `hotstep diff` cries wolf on `transformer.py small`, and how often it finds a slowdown.

Every run is a process of its own, forked from one that has only imported torch. With --folder the
recordings are kept, and a folder that already has them is scored without recording again.
"""

import argparse
import contextlib
import functools
import inspect
import itertools
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import hotstep
from benchmarks.figures import report
from hotstep import formats
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.diff.aspects import ASPECTS
from hotstep.views.diff.changes import changes
from hotstep.views.diff.run_times import run_times
from hotstep.views.diff.side import measure

SLOWED = "layers.1.self_attn"
SLOWED_PATH = f"TransformerEncoder.{SLOWED}"
BATCH = {0: 12, 10: 5, 20: 4}  # runs, by the percentage that the module is slowed
PILOT_WORK = 8_000
CONDITIONS = ("quiet", "busy")


def train(path, steps, work):
    import torch

    from examples.transformer import make_step

    torch.set_num_threads(1)
    step = make_step("small")
    if work:
        module = inspect.getclosurevars(step).nonlocals["model"].get_submodule(SLOWED)
        forward = module.forward

        def slowed(*args, **kwargs):
            sum(range(work))  # real work, which a slower machine slows too
            return forward(*args, **kwargs)

        module.forward = slowed
    with hotstep.profile() as recording:
        for _ in range(steps):
            step()
    recording.result.save(path)


def record(path, steps, work=0):
    process = multiprocessing.get_context("fork").Process(target=train, args=(path, steps, work))
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"recording {path} failed")


def planted_percent(path):
    """The added work is a built-in of its own, so one run has its time beside the module's."""
    profile = formats.read(path)[0]
    rows = ASPECTS["modules"].group(Attribution(profile))
    in_module = rows.row == [label["path"] for label in rows.labels].index(SLOWED_PATH)
    added = np.array(["builtins.sum" in frame.name for frame in profile.frames])[
        profile.nodes.frame
    ]
    ns = np.median(profile.step_samples, axis=0)
    return 100 * float(ns[in_module & added].sum() / ns[in_module & ~added].sum())


def work_for_one_percent(folder, steps):
    percents = []
    for _ in range(3):
        record(path := folder / "pilot.hotstep", steps, PILOT_WORK)
        percents.append(planted_percent(path))
    return PILOT_WORK / statistics.median(percents)


@contextlib.contextmanager
def other_core_busy():
    with subprocess.Popen([sys.executable, "-c", "while True: sum(range(10**6))"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def record_all(folder, batches, steps):
    import torch._dynamo  # noqa: F401  (an optimizer imports it, which would take most of a run)

    work = work_for_one_percent(folder, steps)
    for batch, condition in itertools.product(range(batches), CONDITIONS):
        runs = [(percent, run) for percent, count in BATCH.items() for run in range(count)]
        random.Random(batch).shuffle(runs)
        with other_core_busy() if condition == "busy" else contextlib.nullcontext():
            for percent, run in runs:
                path = folder / f"{condition}-{percent}-{batch}-{run}.hotstep"
                record(path, steps, round(work * percent))


@functools.cache
def times(path):
    return run_times(Attribution(formats.read(path)[0]), per_step=True, on_device=False)


def side(paths, by):
    return measure([times(path) for path in paths], ASPECTS[by].group)


def compare(before, after, by="modules"):
    return changes(before, after, ASPECTS[by], per_step=True)


def raised_alarm(table):
    return any(row["verdict"] != "same" for row in table.rows)


def slowed_row(table):
    return next(row for row in table.rows if row["path"] == SLOWED_PATH)


def rate(what, outcomes, at_most=None, at_least=None):
    share = statistics.mean(outcomes)
    target, met = "", None
    if at_most:
        target, met = f"at most {at_most:.0%}", share <= at_most
    if at_least:
        target, met = f"at least {at_least:.0%}", share >= at_least
    report(what, f"{share:.1%} of {len(outcomes)}", target, met)


def score(folder, condition, pairs):
    runs = {percent: sorted(folder.glob(f"{condition}-{percent}-*.hotstep")) for percent in BATCH}
    chance, one = random.Random(0), functools.cache(lambda path, by="modules": side((path,), by))

    def some(candidates):
        candidates = list(candidates)
        return chance.sample(candidates, min(pairs, len(candidates)))

    identical = some(itertools.combinations(runs[0], 2))
    for by in ("modules", "ops", "lines", "functions"):
        alarms = [raised_alarm(compare(one(a, by), one(b, by), by)) for a, b in identical]
        rate(f"{condition}: identical pairs flagged, by {by}", alarms, at_most=0.05)

    tables = [compare(one(a), one(b)) for a, b in some(itertools.product(runs[0], runs[20]))]
    found = [slowed_row(table)["verdict"] == "slower" for table in tables]
    rate(f"{condition}: 20% slowdown found in a pair", found, at_least=0.9)
    share = statistics.median(
        slowed_row(table)["before_ns"] / table.beside["overall"]["before_ns"] for table in tables
    )
    report("  the module's share of the step", f"{share:.1%}")
    report_size(runs[20])

    alarms, tables = [], []
    for _ in range(max(1, pairs // 3)):
        ten = chance.sample(runs[0], 10)
        before, slowed = side(ten[:5], "modules"), side(chance.sample(runs[10], 5), "modules")
        table = compare(before, side(ten[5:], "modules"))
        alarms.append(raised_alarm(table) or table.beside["overall"]["verdict"] == "slower")
        tables.append(compare(before, slowed))
    found = [slowed_row(table)["verdict"] == "slower" for table in tables]
    rate(f"{condition}: 10% slowdown found, five repeats a side", found, at_least=0.9)
    report_size(runs[10])
    rate(f"{condition}: identical sets of five flagged", alarms)


def report_size(paths):
    report(
        "  the slowdown that was planted", f"{statistics.median(map(planted_percent, paths)):.1f}%"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keep the recordings here, or score them again")
    parser.add_argument("--batches", type=int, default=4)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--pairs", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.glob("quiet-*.hotstep")):
            record_all(folder, options.batches, options.steps)
        for condition in CONDITIONS:
            score(folder, condition, options.pairs)


if __name__ == "__main__":
    main()
