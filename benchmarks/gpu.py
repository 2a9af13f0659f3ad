"""What recording costs a device-bound training step: on the simulated GPU, and on a real one.

python -m benchmarks.gpu [STEPS]
"""

import contextlib
import statistics
import sys
import tempfile
import time

import torch
from torch import nn

import hotstep
from benchmarks.figures import report
from hotstep.model.units import counted
from tests.simulated_gpu.runs import JOB, finish, recorded, start_ranks

TARGET, SIMULATED_TARGET = 1.05, 1.02
ROUNDS = 3


def trainer(device, width=1024, batch=16, length=512):
    layer = nn.TransformerEncoderLayer(width, 16, 4 * width, batch_first=True)
    model = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    inputs = torch.randn(batch, length, width, device=device)

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = model(inputs).square().mean()
            loss.backward()
            optimizer.step()
        return loss.item()  # waits for the device

    return train


def step_seconds(train, steps, profiler):
    """The mean, so that the windows which close during the run are paid for."""
    with profiler:
        began = time.perf_counter()
        train(steps)
        return (time.perf_counter() - began) / steps


def measure(train, steps):
    with hotstep.profile(collector="native"):  # builds the collector and starts CUPTI
        train(5)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        plain = step_seconds(train, steps, contextlib.nullcontext())
        recording = hotstep.profile(collector="native")
        ours.append(step_seconds(train, steps, recording) / plain)
        theirs.append(step_seconds(train, min(steps, 20), torch.profiler.profile()) / plain)
    ratio = statistics.median(ours)
    report("an unprofiled step", f"{plain * 1000:.1f} ms")
    report("hotstep, times unprofiled", f"{ratio:.3f}", f"at most {TARGET}", ratio <= TARGET)
    report("steps that device time covers", f"{recording.result.data.run.device_steps} of {steps}")
    report("torch.profiler while it runs, times unprofiled", f"{statistics.median(theirs):.3f}")


def simulate(steps, ranks):
    """The job reads its loss in each step, so that no queue of launches hides hotstep's cost."""
    flags = f"--steps {steps} --item"
    with tempfile.TemporaryDirectory() as folder:
        plain, *_ = map(finish, start_ranks(ranks, folder, JOB, *flags.split()))
    run, true_ns = recorded(flags, ranks=ranks), plain.truth.step_ns
    name, data = f"{steps:,} simulated steps on {counted(ranks, 'rank')}", run.profile.data
    ratio, target = run.truth.step_ns / true_ns, SIMULATED_TARGET
    report(f"{name}, times unprofiled", f"{ratio:.3f}", f"at most {target}", ratio <= target)
    error = data.steps.wall_ns[1:].sum() / data.steps.count[1:].sum() / true_ns - 1
    report(f"{name}: error of step time", f"{error:+.1%}", "within 5%", abs(error) <= 0.05)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    simulate(count, ranks=1)
    simulate(count, ranks=2)
    if torch.cuda.is_available():
        measure(trainer("cuda"), count)
    else:
        report("a step on a real GPU, times unprofiled", "skipped: no GPU", f"at most {TARGET}")
