"""`make test-gpu`. These have not yet been run on a GPU."""

import pytest
import torch
from torch import nn

from tests.record.helpers import by, line_with, record

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.parametrize("collector", ["native", "torch"]),
]
CYCLES = 4_000_000  # about two milliseconds


class Spin(torch.autograd.Function):
    """Kernels that take a known number of cycles."""

    @staticmethod
    def forward(ctx, x, forward, backward):
        ctx.backward = backward
        torch.cuda._sleep(forward * CYCLES)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        torch.cuda._sleep(ctx.backward * CYCLES)
        return gradient, None, None


class Stage(nn.Module):
    def __init__(self, forward, backward):
        super().__init__()
        self.weight, self.costs = nn.Parameter(torch.ones(4)), (forward, backward)

    def forward(self, x):
        return Spin.apply(x * self.weight, *self.costs)


def trainer(model, batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def train(steps=8):
        for _ in range(steps):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

    train(30)  # the device's clock settles
    torch.cuda.synchronize()
    return train


def test_device_totals_agree_with_torch_profiler(collector):
    model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(4))).cuda()
    train = trainer(model, torch.randn(2048, 4096, device="cuda"))
    with torch.profiler.profile() as profiler:
        train()
    on_device = [
        event
        for event in profiler.events()
        if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation
    ]
    profile = record(train, collector=collector)
    kernels, steps = profile.kernels().rows, profile.data.run.device_steps
    assert sum(row["calls"] for row in kernels) / steps == len(on_device) / 8
    assert sum(row["device_ns"] for row in kernels) / steps == pytest.approx(
        sum(event.device_time for event in on_device) * 1000 / 8, rel=0.02
    )


def test_planted_kernels_land_on_their_modules(collector):
    model = nn.Sequential(Stage(1, 3), Stage(2, 5)).cuda()
    profile = record(trainer(model, torch.ones(2, 4, device="cuda")), collector=collector)
    rows = by(profile.modules().rows, "path")
    times = [
        rows[f"Sequential.{index}"][f"device_{way}_ns"]
        for index in (0, 1)
        for way in ("forward", "backward")
    ]
    assert [11 * time / sum(times) for time in times] == pytest.approx([1, 3, 2, 5], rel=0.05)
    assert line_with(profile, "Spin.apply")["device_ns"] == pytest.approx(sum(times), rel=0.01)


def test_no_step_waits_for_the_device(collector):
    train = trainer(Stage(1, 1).cuda(), torch.ones(2, 4, device="cuda"))
    names = [row["name"] for row in record(train, collector=collector).ops().rows]
    assert [name for name in names if "Launch" in name]
    assert not [name for name in names if "Synchronize" in name]


def test_a_graph_can_be_captured_and_its_replays_have_a_line(collector):
    x, graph = torch.ones(1024, 1024, device="cuda"), torch.cuda.CUDAGraph()
    x @ x

    def program():
        with torch.cuda.graph(graph):
            x @ x
        for _ in range(5):
            graph.replay()

    assert line_with(record(program, collector=collector), "graph.replay()")["device_ns"] > 0
