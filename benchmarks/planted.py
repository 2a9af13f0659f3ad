"""`planted.py` on the real clock, against the table in its docstring.

The tests check the same table exactly, on a fake clock. Here sleeps overshoot, and the program's
real operators add to them.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import hotstep
from benchmarks.figures import report
from benchmarks.processes import EXAMPLES, HOTSTEP, PYTHON, measure

MODULES = {
    "Net": (22, 46),
    "Net.stem": (4, 12),
    "Net.blocks": (12, 24),
    "Net.blocks.0": (8, 4),
    "Net.blocks.1": (4, 20),
}
PLANTED = {
    **{f"{path} forward": costs[0] for path, costs in MODULES.items()},
    **{f"{path} backward": costs[1] for path, costs in MODULES.items()},
} | {"head forward": 6, "head backward": 10, "data": 16, "forward": 22, "backward": 46}
TRACED_BACKWARD = {"Net": 46, "Stage_0": 12, "Stage_1": 4, "Stage_2": 20}
TRACE = """
import runpy, sys, torch
output = sys.argv.pop()
with torch.profiler.profile(with_stack=True) as profiler:
    runpy.run_path(sys.argv.pop(), run_name="__main__")
profiler.export_chrome_trace(output)
"""


UNPROFILED = """
import sys, time
sys.path.insert(0, sys.argv[1])
import planted
forward, times = planted.Stage.forward, []
def timed(stage, x):
    started = time.perf_counter()
    x = forward(stage, x)
    times.append(time.perf_counter() - started)
    return x
planted.Stage.forward = timed
planted.train(20)
print(sum(times[::3]) * 1000 / 20)
"""


def milliseconds_a_step(profile):
    rows = {row["path"]: row for row in profile.modules().rows}
    for row in profile.lines().rows:
        if "# head" in (row["source"] or ""):
            rows["head"] = row
    found = {
        f"{name} {way}": row[f"{way}_ns"]
        for name, row in rows.items()
        for way in ("forward", "backward")
    }
    for phase in ("data", "forward", "backward"):
        found[phase] = sum(row[f"{phase}_ns"] for row in profile.steps().rows)
    return {name: nanoseconds / 20e6 for name, nanoseconds in found.items() if nanoseconds}


def report_errors(source, runs, planted):
    errors = {
        name: statistics.median(run.get(name, 0) for run in runs) / cost - 1
        for name, cost in planted.items()
    }
    name = max(errors, key=lambda name: abs(errors[name]))
    within = sum(abs(error) <= 0.1 for error in errors.values())
    report(
        f"{source}: figures within 10%", f"{within} of {len(errors)}", "all", within == len(errors)
    )
    report(f"{source}: furthest, {name}", f"{errors[name]:+.1%}")


def main(repeats=3):
    script = EXAMPLES / "planted.py"
    timed = (measure(*PYTHON, "-c", UNPROFILED, EXAMPLES).output for _ in range(repeats))
    stem = statistics.median(float(output.split()[-1]) for output in timed)
    report("no profiler, by two clock readings: Net.stem forward", f"{stem / 4 - 1:+.1%}")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "planted")

        def runs(*command):
            for _ in range(repeats):
                measure(*command)
                yield milliseconds_a_step(hotstep.load(file))

        for collector in ("native", "torch"):
            command = [*HOTSTEP, "run", "--collector", collector, "-o", file, script]
            report_errors(f"{collector} collector", list(runs(*command)), PLANTED)
        traced = [
            {path.rpartition(".")[2]: cost for path, cost in run.items()}
            for run in runs(*PYTHON, "-c", TRACE, script, file)
        ]
        report_errors("trace", traced, {f"{k} backward": v for k, v in TRACED_BACKWARD.items()})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
