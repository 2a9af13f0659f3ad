"""Other people's libraries under hotstep: results, counts, attribution and overhead.

It needs the environment that `make test-projects` makes. It fails if a count or a result is wrong.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import hotstep
from benchmarks.figures import report
from benchmarks.processes import EXAMPLES, HOTSTEP, PYTHON, measure
from benchmarks.workloads import interleaved, median_ratio

# With the options that each needs.
PROJECTS = {
    "distilgpt2": [],
    "trainer": [],
    "generate": [],
    "lightning_classifier": [],
    "resnet50": [],
    "lstm": [],
    "wavefunction": ["--samples", 50],
    "conformer": ["--samples", 4],
}


def counters(*command):
    return json.loads(measure(*command).output.rpartition("\ncounters ")[2].splitlines()[0])


def attributed_shares(profile):
    """Of backward time, what has a line and what has a module."""
    lines, modules = profile.lines().rows, profile.modules().rows
    total = sum(row["backward_ns"] or 0 for row in lines)
    on_lines = sum(row["backward_ns"] or 0 for row in lines if row["line"])
    roots = [row for row in modules if row["class"] and "." not in row["path"]]
    return total and (on_lines / total, sum(row["backward_ns"] or 0 for row in roots) / total)


def check(name, file, rounds):
    script = EXAMPLES / "projects" / f"{name}.py"
    commands = {
        "plain": [*PYTHON, script],
        "recorded": [*HOTSTEP, "run", "-o", file, *PROJECTS[name], script],
    }
    runs = interleaved({k: lambda c=c: counters(*c) for k, c in commands.items()}, rounds)
    own, profile = runs["plain"][0], hotstep.load(file)
    same = all(run["result"] == own["result"] for run in runs["recorded"])
    report(f"{name}: result", "the same" if same else "DIFFERS", "unchanged", same)
    found = profile.steps().run
    counted = all(found[key] == own[key] for key in ("steps", "samples"))
    theirs = f"{own['steps']}, {own['samples']}"
    report(f"{name}: steps, samples", f"{found['steps']}, {found['samples']}", theirs, counted)
    attributed = True
    if shares := attributed_shares(profile):
        attributed = shares[0] >= 0.99
        report(f"{name}: backward on a line", f"{shares[0]:.2%}", "at least 99%", attributed)
        report(f"{name}: backward on a module", f"{shares[1]:.2%}")
    steps = {side: [statistics.median(run["seconds"]) for run in runs[side]] for side in runs}
    report(f"{name}: step, to unprofiled", f"{median_ratio(steps['recorded'], steps['plain']):.2f}")
    return same and counted and attributed


def main(rounds="3", *names):
    with tempfile.TemporaryDirectory() as folder:
        passed = [check(name, Path(folder, name), int(rounds)) for name in names or PROJECTS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
