"""How often `hotstep tune` keeps a change on a program with nothing to gain."""

import argparse
import tempfile
from pathlib import Path

import hotstep
from benchmarks.figures import report

# One product that fits the cache, with no garbage, no denormals and no fresh pages.
PROGRAM = """\
import torch

torch.set_num_threads(1)
model, batch = torch.nn.Linear(1024, 32), torch.randn(512, 1024)
with torch.no_grad():
    while True:
        model(batch)
"""
# Named, because the profile would rightly rule them out and no trial would be left to be lucky.
CHANGES = "allocator,flush-denormals,gc-freeze"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--budget", type=float, default=60)
    options = parser.parse_args()
    kept = seconds = 0
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "nothing.py")).write_text(PROGRAM)
        for _ in range(options.runs):
            table = hotstep.tune(
                script,
                output=Path(folder, "tuned.py"),
                budget=options.budget,
                only=CHANGES,
                progress=False,
            )
            verdicts = [row["verdict"] for row in table.rows if row["change"] in CHANGES.split(",")]
            assert set(verdicts) <= {"kept", "no-gain"}, table.to_markdown()
            kept += "kept" in verdicts
            seconds += table.seconds
    value, is_met = f"{kept} of {options.runs}", kept <= options.runs / 20
    report("tune keeps a change with nothing to gain", value, "at most 1 of 20", is_met)
    report("a search takes", f"{seconds / options.runs:.0f} s")


if __name__ == "__main__":
    main()
