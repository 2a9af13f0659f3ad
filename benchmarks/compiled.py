"""What recording costs a step that inductor compiled, and how much of it lands inside the model.

python -m benchmarks.compiled [ROUNDS]
"""

import functools
import subprocess
import sys

import torch
from torch import nn

import hotstep
from benchmarks.figures import report
from benchmarks.overhead import PROFILERS, loop_time
from benchmarks.workloads import interleaved, median_ratio

STEPS, WIDTH, LENGTH, BATCH, WORDS = 30, 128, 64, 12, 64


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.project, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        heads = (
            self.project(self.first_norm(x)).view(BATCH, LENGTH, 3, 4, -1).permute(2, 0, 3, 1, 4)
        )
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second_norm(x))


def make_step():
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), Block(), Block(), nn.Linear(WIDTH, WORDS))
    compiled, optimizer = torch.compile(model), torch.optim.AdamW(model.parameters())
    tokens = torch.randint(WORDS, (BATCH, LENGTH))

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(compiled(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()

    return step


def main(rounds=11):
    torch.set_num_threads(1)  # the measurements are forked
    subprocess.run([sys.executable, "-m", "hotstep", "doctor"], check=True, capture_output=True)
    step = make_step()
    step()
    keys = ("none", "hotstep")
    measures = {key: functools.partial(loop_time, PROFILERS[key], step, STEPS) for key in keys}
    times = interleaved(measures, rounds)
    ratio = median_ratio(times["hotstep"], times["none"])
    report(f"Compiled transformer, {STEPS} steps", f"{ratio:.3f}", "at most 1.10", ratio <= 1.10)

    with hotstep.profile() as recording:
        for _ in range(STEPS):
            step()
    root, *rows = recording.result.modules(per_step=True).rows
    for side in ("forward", "backward"):
        below = sum(row[f"{side}_ns"] or 0 for row in rows if row["path"].count(".") == 1)
        share = below / root[f"{side}_ns"]
        report(f"Its {side} time below the root", f"{share:.1%}", "at least 90%", share >= 0.9)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
