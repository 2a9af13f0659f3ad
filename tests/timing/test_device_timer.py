import time

import pytest
import torch

import hotstep
from hotstep.timing.rounds import Rounds
from hotstep.timing.timers import DeviceTimer, HostTimer, timer_for
from tests.timing.fake_device import LAUNCH_NS, FakeDevice

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def device():
    return FakeDevice()


@pytest.fixture
def timer(device):
    return DeviceTimer(device, device.clock_ns)


def test_the_work_is_timed_and_not_its_launch(device, timer):
    assert timer.time(device.loop(1_000_000), 10) == pytest.approx(10_000_000 + LAUNCH_NS)


def test_work_queued_earlier_is_not_timed(device, timer):
    device.launch(50_000_000)
    device.launch(90_000_000, stream="side")
    assert timer.time(device.loop(1_000_000), 1) == pytest.approx(1_000_000 + LAUNCH_NS)


def test_work_on_another_stream_is_waited_for(device, timer):
    elapsed = timer.time(device.loop(1_000_000, stream="side"), 3)
    assert elapsed == pytest.approx(3_000_000 + LAUNCH_NS)


def test_launches_are_the_cost_when_the_device_outruns_them(device, timer):
    assert timer.time(device.loop(100), 100) == pytest.approx(100 * LAUNCH_NS + 100)


def test_one_long_kernel_ranks_behind_many_short_ones(device, timer):
    def many(calls):
        device.loop(10_000)(20 * calls)

    rounds = Rounds(timer, asynchronous=True, clock=device.clock_s)
    ranking = rounds.run({"one": device.loop(600_000), "many": many}, budget_s=3)
    assert [(s.name, s.verdict) for s in ranking.standings] == [
        ("many", "fastest"),
        ("one", "slower"),
    ]
    assert [s.median_ns for s in ranking.standings] == pytest.approx([200_000, 600_000], rel=0.01)


@pytest.mark.parametrize(("cold", "expected"), [(False, 100_000), (True, 130_000)])
def test_a_cold_cache_slows_every_call_and_the_flush_is_not_timed(device, timer, cold, expected):
    rounds = Rounds(timer, True, timer.flush_cache if cold else None, device.clock_s)
    (standing,) = rounds.run({"read": device.loop(100_000, cold_ns=30_000)}, 1).standings
    assert standing.median_ns == pytest.approx(expected, rel=0.01)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU may be in use")
def test_the_host_times_what_is_on_the_host():
    assert isinstance(timer_for([torch.device("cpu"), torch.device("meta")]), HostTimer)


def synchronised_ns(function, calls=20):
    function()
    torch.cuda.synchronize()
    start = time.perf_counter_ns()
    for _ in range(calls):
        function()
    torch.cuda.synchronize()
    return (time.perf_counter_ns() - start) / calls


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("cold_cache", [False, True])
def test_on_a_gpu_a_product_takes_as_long_as_a_synchronised_clock_says(cold_cache):
    large, small = torch.randn(4096, 4096, device="cuda"), torch.randn(64, 64, device="cuda")
    variants = {"large": lambda: large @ large, "small": lambda: small @ small}
    table = hotstep.bench(variants, budget=1, cold_cache=cold_cache)
    assert [row["name"] for row in table.rows] == ["small", "large"]
    assert table.rows[1]["median_ns"] == pytest.approx(synchronised_ns(variants["large"]), rel=0.3)
    assert any("events on cuda" in note for note in table.notes)


@pytest.mark.gpu
@needs_gpu
def test_on_a_gpu_another_stream_is_waited_for():
    matrix, stream = torch.randn(4096, 4096, device="cuda"), torch.cuda.Stream()

    def aside():
        with torch.cuda.stream(stream):
            matrix @ matrix

    (row,) = hotstep.bench(aside, budget=1).rows
    assert row["median_ns"] == pytest.approx(synchronised_ns(aside), rel=0.3)
