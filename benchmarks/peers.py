"""Whole commands beside cProfile, torch.profiler, py-spy and Scalene, on `transformer.py small`.

Each runs from start to a saved or printed result, so start-up and analysis count.
"""

import contextlib
import functools
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import report
from benchmarks.processes import EXAMPLES, ROOT, measure
from benchmarks.workloads import interleaved, median_ratio

TOOLS = ROOT / "build" / "envs" / "projects" / "bin"
# Around the steps alone, as people use it: its stack tracer can fail on imports.
TORCH_PROFILER = """
import runpy, sys, torch
torch.set_num_threads(1)
step = runpy.run_path(sys.argv[1])["make_step"](sys.argv[2])
with torch.profiler.profile(with_stack=True) as profiler:
    for _ in range(int(sys.argv[3])):
        step()
print(profiler.key_averages().table(row_limit=20))
"""


def commands(output):
    python, script, arguments = TOOLS / "python", EXAMPLES / "transformer.py", ["small", 100]
    scalene = [TOOLS / "scalene", "run", "--cpu-only"]  # with memory too, it aborts on this program
    return {
        "none": [python, script, *arguments],
        "hotstep": [python, "-m", "hotstep", "run", "-o", output, script, *arguments],
        "cProfile": [python, "-m", "cProfile", "-o", output, script, *arguments],
        "torch.profiler with stacks": [python, "-c", TORCH_PROFILER, script, *arguments],
        "py-spy": [TOOLS / "py-spy", "record", "-o", output, "--", python, script, *arguments],
        "Scalene, CPU only": [*scalene, "-o", f"{output}.json", script, "---", *arguments],
    }


def whole_run(name, command):
    if name.startswith("torch.profiler"):  # now and then it cannot decode a name that it recorded
        for _ in range(4):
            with contextlib.suppress(SystemExit):
                return measure(*command)
            report(f"{name}: a run", "failed, and is repeated")
    # py-spy often ends with an error, because it misses the moment that its child exits.
    return measure(*command, check=name != "py-spy")


def main(rounds=3):
    with tempfile.TemporaryDirectory() as folder:
        chosen = commands(Path(folder, "output"))
        measure(*chosen["hotstep"])  # builds the collector for this environment
        measures = {name: functools.partial(whole_run, name, chosen[name]) for name in chosen}
        runs = interleaved(measures, rounds)
    plain = runs.pop("none")
    report("unprofiled", f"{statistics.median(run.seconds for run in plain):.1f} s")
    for name, finished in runs.items():
        ratio = median_ratio(*([run.seconds for run in side] for side in (finished, plain)))
        extra = statistics.median(run.megabytes for run in finished) - plain[0].megabytes
        report(f"{name}: time, and extra memory", f"{ratio:.2f}, {extra:.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
