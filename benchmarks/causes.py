"""A large product against this CPU's peak, and whether the causes add up to the loop."""

import tempfile
from pathlib import Path

import hotstep
from benchmarks.figures import report
from benchmarks.processes import EXAMPLES, HOTSTEP, measure

TRACES = EXAMPLES.parent.parent / "shared" / "corpus" / "traces"
WORKLOADS = (("planted.py",), ("tiny_ops.py",), ("transformer.py", "small", "30"))
PRODUCTS = """
import hotstep, torch
torch.set_num_threads(1)
matrices = [torch.rand(1024, 1024).to(dtype) for dtype in (torch.float32, torch.bfloat16)]
for _ in range(100):
    single = matrices[0] @ matrices[0]
    half = matrices[1] @ matrices[1]
    hotstep.step()
"""


def recorded(folder, script, *arguments):
    output = Path(folder, "run.hotstep")
    measure(*HOTSTEP, "run", "-o", output, script, *arguments)
    return hotstep.load(output)


def error_percent(profile):
    """Against the clock of the steps, which the causes are not summed from."""
    steps, run = profile.data.steps, profile.data.run
    loop_ns = (steps.wall_ns + steps.between_ns)[steps.warmup == 0].sum()
    if not loop_ns:  # the run less its imports, which a trace does not have
        loop_ns = run.accounting.setup_ns if run.accounting else run.wall_ns
    return abs(100 * sum(row["time_ns"] for row in profile.causes().rows) / loop_ns - 100)


def main():
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "products.py")).write_text(PRODUCTS)
        profile = recorded(folder, script)
        for row in profile.lines(per_step=True, filter="@").rows:
            dtype, percent = row["dtype"], row["percent_of_peak"]
            report(
                f"peak, {dtype}", f"{profile.data.run.cpu_peaks.products[dtype] / 1e9:.0f} GFLOP/s"
            )
            report(
                f"a large product, {dtype}", f"{percent:.0f}%", "70 to 105%", 70 <= percent <= 105
            )
        errors = [
            error_percent(recorded(folder, EXAMPLES / name, *rest)) for name, *rest in WORKLOADS
        ]
    report(
        "causes against the loop, worst workload",
        f"{max(errors):.2f}%",
        "under 0.1%",
        max(errors) < 0.1,
    )
    if TRACES.is_dir():
        worst = max(error_percent(hotstep.load(path)) for path in sorted(TRACES.iterdir()))
        report("causes against the loop, worst trace", f"{worst:.2f}%", "under 0.1%", worst < 0.1)


if __name__ == "__main__":
    main()
