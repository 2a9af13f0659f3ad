"""`hotstep tune` on real scripts: what it reports, what its launcher gives, and the best mix.

LIST has a line for each script: `NAME | FOLDER | SCRIPT ARG...`. Each should run for a minute or
more, since every run here is stopped early. Use a Python that can run them all.

The launcher and the baseline are timed in fresh pairs that are longer than any of tune's. They are
also timed one run at a time, which is noisier, to show that taking turns does not bend the figure.
The best mix starts from the launcher's and takes each change in or out, in every one of its forms
and whatever the profile says of it, keeping what is faster. If that ends elsewhere, it is timed in
the longer runs too.
"""

import argparse
import contextlib
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

import hotstep
from benchmarks.figures import report
from hotstep.tuning import speed
from hotstep.tuning.changes import CHANGES
from hotstep.tuning.changes.change import LOWER_PRECISION
from hotstep.tuning.launcher import Choice, Program
from hotstep.tuning.runner import Runner
from hotstep.tuning.trials import BASELINE, Failed, OutOfTime, Trials, names

LONGER = 4  # times the steps of the search; tune's confirmation takes at most 3
# What a run's own luck may give, and so is not worth following.
LUCK = 1.03


def every_choice(trials, skip):
    evidence = trials.gather_evidence()
    plans = ((order, change, change.plan(evidence)) for order, change in enumerate(CHANGES))
    return [
        Choice(change, option, order)
        for order, change, plan in plans
        if not isinstance(plan, str) and change.name not in skip
        for option in plan.options
    ]


def best_mix(trials, start, choices):
    def gains(mix, over):
        try:
            for runs in (1, 2):
                if len(trials.runs[over]) < runs:
                    trials.run(over)
                if len(trials.runs.get(mix, ())) < runs:
                    trials.run(mix, over)
                if trials.compare(over, mix).ratio < LUCK:
                    return False
            return not (mix and trials.judge(mix, trials.runs[mix][0]).objection)
        except (Failed, OutOfTime):
            return False

    best = start
    trials.run(best)
    for choice in sorted(choices, key=lambda choice: choice.change.compiles):
        others = frozenset(c for c in best if c.change is not choice.change)
        mix = others if choice in best else others | {choice}
        if gains(mix, best):
            best = mix
    return best


def measure(words, modes, options):
    """For each mode: tune's table, and the mix and speed-ups of the launcher and of the best."""
    program, tables, mixes = Program(words[0], words[1:]), {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for exact in modes:
            asked = {"budget": options.budget, "exact": exact, "skip": options.skip}
            tables[exact] = hotstep.tune(words[0], words[1:], output=f"{folder}/t.py", **asked)
            tables[exact].print(sys.stderr)
    with Runner(program, "tuned.py") as runner:
        # The budget sets the length of a trial. The clock stands still, so none is refused.
        trials = Trials(program, runner, options.budget, lambda _: None, clock=lambda: 0)
        trials.scout()
        choices = every_choice(trials, options.skip)
        for exact, table in tables.items():
            kept = {(r["change"], r["edit"]) for r in table.rows if r["verdict"] == "kept"}
            launched = frozenset(c for c in choices if (c.change.name, c.option.edit) in kept)
            assert len(launched) == len(kept), f"a kept change is not among the choices: {kept}"
            allowed = [c for c in choices if not exact or c.change.numerics != LOWER_PRECISION]
            mixes[exact] = launched, best_mix(trials, launched, allowed)
        steps, rounds = LONGER * trials.steps, range(options.rounds)
        gain = {BASELINE: 1.0}
        for mix in {mix for pair in mixes.values() for mix in pair} - {BASELINE}:
            pairs = [trials.fresh_with_baseline(mix, steps, bool(n % 2)) for n in rounds]
            gain[mix] = speed.compare(*([p[m] for p in pairs] for m in (BASELINE, mix))).ratio
        runs = {BASELINE: [], **{launched: [] for launched, _ in mixes.values()}}
        for _ in rounds:
            for mix, reports in runs.items():
                reports.append(trials.fresh(mix, steps))
    alone = {mix: speed.compare(runs[BASELINE], runs[mix]).ratio for mix in runs}
    return {
        exact: (tables[exact], (launched, gain[launched], alone[launched]), (best, gain[best]))
        for exact, (launched, best) in mixes.items()
    }


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("list", type=Path, metavar="LIST")
    parser.add_argument("names", nargs="*", help="only these lines")
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--rounds", type=int, default=2, help="longer runs of each mix")
    parser.add_argument("--modes", choices=["all", "exact", "both"], default="both")
    parser.add_argument("--skip", type=lambda text: text.split(","), default=[])
    options = parser.parse_args()
    modes = {"all": [False], "exact": [True], "both": [False, True]}[options.modes]
    lines = [line.split("|", 2) for line in options.list.read_text().splitlines() if "|" in line]
    rows = {exact: [] for exact in modes}
    print(
        "| Program | Kept | Reported | Launcher | Best mix | One at a time | Its changes | Search |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name, folder, command in ([part.strip() for part in line] for line in lines):
        if options.names and name not in options.names:
            continue
        with contextlib.chdir(folder):
            results = measure(shlex.split(command), modes, options)
        for exact, (table, (launched, real, alone), (best, most)) in results.items():
            rows[exact].append((table.speedup, real, max(most, real), alone))
            cells = [f"{name}, `--exact`" if exact else name, names(launched) or "nothing"]
            cells += [f"{ratio:.2f}" for ratio in rows[exact][-1]]
            cells += ["the same" if most <= real else names(best), f"{table.seconds:.0f} s"]
            print(f"| {' | '.join(cells)} |", flush=True)
    for exact, figures in rows.items():
        flag, aim = (", --exact", 1.2) if exact else ("", 1.5)
        mean = statistics.geometric_mean(real for _, real, *_ in figures)
        report(f"geometric mean of the launchers{flag}", f"{mean:.2f}", f"{aim}", mean >= aim)
        mean = statistics.geometric_mean(alone for *_, alone in figures)
        report(f"the same, one run at a time{flag}", f"{mean:.2f}")
        least = min(real / most for _, real, most, _ in figures)
        report(f"least share of the best mix{flag}", f"{least:.0%}", "90%", least >= 0.9)
        error = max(abs(reported / real - 1) for reported, real, *_ in figures)
        report(f"largest error of the reported figure{flag}", f"{error:.0%}", "10%", error <= 0.1)


if __name__ == "__main__":
    main()
