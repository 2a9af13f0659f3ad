"""The windowed path on a CPU, against real Kineto."""

import os
import threading
import time

import numpy as np
import pytest
import torch
from torch import nn

from hotstep.model.frames import OPERATOR_KINDS, Kind
from hotstep.record.probes.device import kineto, probe
from hotstep.record.writer.device.coverage import Coverage
from tests.record.helpers import by, line_with, record
from tests.record.pretend_device import KERNEL_NS, PretendDevice

FORWARD, BACKWARD = KERNEL_NS["aten::addmm"], KERNEL_NS["aten::mm"]
COLLECTORS = pytest.mark.parametrize("collector", ["native", "torch"])


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(probe, "SHARE_OF_RUN", 1e-9)  # so that no later window is ever due
    entrance = torch.autograd.profiler._prepare_profiler
    yield PretendDevice(monkeypatch)
    assert not torch.autograd._profiler_enabled()
    assert torch.autograd.profiler._prepare_profiler is entrance
    assert "KINETO_LOG_LEVEL" not in os.environ


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        x = self.first(x)
        return self.second(x)


def train(steps=8, each_step=lambda step: None, passes=1):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(steps):
        each_step(step)
        for _ in range(passes):
            model(torch.ones(2, 4)).sum().backward()
        optimizer.step()


def notes(profile):
    return " ".join(profile.data.notes)


def operator_counts(profile):
    return {row["name"]: row["calls"] for row in profile.ops().rows if "cuda" not in row["name"]}


@COLLECTORS
def test_kernels_land_on_operator_line_and_module(device, collector):
    profile = record(train, collector=collector)
    steps = profile.data.run.device_steps
    assert steps == 3 if collector == "native" else 1 <= steps <= 7
    modules = by(profile.modules().rows, "path")
    assert modules["Net.first"]["device_forward_ns"] == steps * FORWARD
    assert modules["Net.first"]["device_backward_ns"] == steps * BACKWARD  # its input needs none
    assert modules["Net.second"]["device_backward_ns"] == steps * 2 * BACKWARD
    assert line_with(profile, "self.second(x)")["device_ns"] == steps * (FORWARD + 2 * BACKWARD)
    assert by(profile.ops().rows, "name")["aten::linear"]["device_total_ns"] == steps * 2 * FORWARD
    assert by(profile.kernels().rows, "name")["aten::mm kernel"]["calls"] == steps * 3
    assert profile.data.device.busy_ns > 0
    assert f"cover {steps} of the 8 recorded steps" in notes(profile)


def test_every_operator_of_kinetos_joins_its_own_node(device, monkeypatch):
    seen, add, add_to = [], Coverage.add, Coverage.add_to
    monkeypatch.setattr(Coverage, "add", lambda s, *a: (seen.append(a), add(s, *a)))
    monkeypatch.setattr(Coverage, "add_to", lambda s, *a: (seen.append(a), add_to(s, *a))[1])
    record(lambda: train(3))
    (_, window, placed), (profile, _, node_of) = seen
    operators = np.flatnonzero(window.calls.is_kind(*OPERATOR_KINDS) & (placed >= 0))
    nodes = node_of[placed[operators]]
    imported = profile.is_kind(Kind.IMPORT)[nodes]
    operators, nodes = operators[~imported], nodes[~imported]
    names = [window.calls.frames[frame].name for frame in window.calls.frame[operators]]
    assert names == [profile.frame_of(node).name for node in nodes]
    expected = profile.nodes.calls * profile.is_kind(*OPERATOR_KINDS)
    assert np.array_equal(np.bincount(nodes, minlength=len(expected)), expected)


def test_windows_change_no_operator_count(monkeypatch):
    train(1)
    without = operator_counts(record(train))
    PretendDevice(monkeypatch)
    assert operator_counts(record(train)) == without


def test_the_only_wait_is_between_steps(device):
    waits = []
    profile = record(lambda: train(6, lambda _: waits.append(device.waits), passes=6))
    assert waits == [0, 0, 0, 0, 1, 1]
    assert by(profile.kernels().rows, "name")["aten::addmm kernel"]["calls"] == 3 * 6 * 2
    assert "steps: 1 to 3." in notes(profile)


def test_later_windows_open_when_they_are_cheap_enough(device, monkeypatch):
    monkeypatch.setattr(probe, "SHARE_OF_RUN", 1e12)
    profile = record(lambda: train(10))
    assert (len(device.windows), profile.data.run.device_steps) == (4, 9)
    assert sum(row["device_ns"] for row in profile.kernels().rows) == 9 * (
        2 * FORWARD + 3 * BACKWARD
    )


@COLLECTORS
@pytest.mark.parametrize(("options", "steps"), [({"steps": "4:6"}, 2), ({"every": 4}, 1)])
def test_windows_hold_recorded_steps_only(device, collector, options, steps):
    profile = record(train, collector=collector, **options)
    assert profile.data.run.device_steps == steps
    assert by(profile.modules().rows, "path")["Net"]["device_forward_ns"] == steps * 2 * FORWARD


def test_a_step_with_evaluation_before_it_is_not_covered(device):
    other = Net().eval()

    def evaluate(step):
        if step == 2:
            for batch in torch.utils.data.DataLoader(torch.ones(4, 4), batch_size=2):
                other(batch)

    profile = record(lambda: train(8, evaluate))
    assert "steps: 1, 3 to 4." in notes(profile)
    assert by(profile.kernels().rows, "name")["aten::addmm kernel"]["calls"] == 6


def test_without_steps_a_window_is_bounded_and_never_waits(device, monkeypatch):
    monkeypatch.setattr(probe, "MOST_OPERATORS", 300)
    x = torch.ones(2, 2)

    def program():
        for _ in range(2000):
            x.mm(x)

    profile = record(program)
    (window,) = device.windows
    assert len(window.calls) < 1000
    assert device.waits == 0
    assert operator_counts(profile)["aten::mm"] == 2000
    assert "only the first part of the run" in notes(profile)


def test_one_call_is_covered_whole(device):
    model = Net()
    profile = record(lambda: model(torch.ones(2, 4)))
    assert profile.data.run.device_steps is None
    assert by(profile.modules().rows, "path")["Net"]["device_forward_ns"] == 2 * FORWARD


@COLLECTORS
def test_a_launch_outside_any_operator_lands_on_its_line(device, collector):
    def launch():
        time.sleep(0.001)
        device.raw_launches.append(time.time_ns())
        time.sleep(0.001)

    def program():
        torch.ones(1)
        launch()

    tree = record(program, collector=collector).data
    (kernel,) = [n for n in range(len(tree.nodes)) if tree.frame_of(n).name == "raw kernel"]
    callers = []
    while (kernel := tree.nodes.parent[kernel]) >= 0:
        callers.append(tree.frame_of(kernel).name.rpartition(".")[2])
    assert callers[0] == "cudaLaunchKernel"
    assert "launch" in callers[1:3]


def own_profiler(found, **options):
    with torch.profiler.profile(**options) as profiler:
        for _ in range(3):
            torch.ones(2).cos()
            profiler.step()
    found += [event.count for event in profiler.key_averages() if event.key == "aten::cos"]


@COLLECTORS
@pytest.mark.parametrize("on_a_thread", [False, True])
def test_the_programs_profiler_is_left_the_device(device, collector, on_a_thread):
    found = []

    def each_step(step):
        if step == 2 and on_a_thread:
            thread = threading.Thread(target=own_profiler, args=(found,))
            thread.start()
            thread.join()
        elif step in (2, 5):
            own_profiler(found)

    profile = record(lambda: train(8, each_step), collector=collector)
    assert found == [3, 3]
    assert "The program runs torch.profiler" in notes(profile)
    assert profile.data.run.steps == 8


@COLLECTORS
@pytest.mark.parametrize("warmup", [0, 1])
@pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
def test_a_profiler_that_started_first_is_not_disturbed(device, collector, warmup):
    schedule = torch.profiler.schedule(wait=0, warmup=warmup, active=5)
    with torch.profiler.profile(schedule=schedule) as profiler:
        profile = record(lambda: train(3), collector=collector)
        profiler.step()
        torch.ones(2).cos()
    assert [event.count for event in profiler.key_averages() if event.key == "aten::cos"] == [1]
    assert "The program runs torch.profiler" in notes(profile)
    assert not device.windows


def test_a_failing_window_costs_only_device_time(device, monkeypatch):
    def full_disk(*_arguments, **_keywords):
        raise OSError("No space left on device")

    full_disk.__code__ = full_disk.__code__.replace(co_filename=probe.__file__)
    monkeypatch.setattr("hotstep.record.spool.SourceFiles.write_window", full_disk)
    profile = record(train)
    assert operator_counts(profile)["aten::addmm"] == 16
    assert profile.data.device is None
    assert "No space left on device" in notes(profile)


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_child_stops_feeding_kineto(device, monkeypatch):
    stopped = []
    stop = kineto.Kineto._stop_recording_operators
    monkeypatch.setattr(
        kineto.Kineto, "_stop_recording_operators", lambda k: stopped.append(stop(k))
    )

    def program():
        if (child := os.fork()) == 0:
            os._exit(0 if stopped and torch.ones(2).sum() == 2 else 1)
        assert os.waitpid(child, 0)[1] == 0
        train(2)

    assert record(program).data.run.device_steps == 1
