"""The device's time in a trace, with times that can be checked by hand."""

from collections import Counter
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hotstep import formats
from hotstep.formats import hotstep_file, upgrades
from hotstep.formats.manifest import encode
from hotstep.formats.source import Source
from hotstep.formats.trace.spans import Spans
from hotstep.model.merge import merge
from hotstep.model.run import Accounting, Device
from tests.formats.trace_making import backward, by, kernel, label, launch, op, python, trace


def named(data, column):
    sums = Counter()
    for node, ns in enumerate(getattr(data.nodes, column)):
        sums[data.frame_of(node).name.rpartition(": ")[2]] += ns / 1000
    return +sums


def running_ahead(logs_launches=True):
    """The host takes 10 to launch a step, with 2 between steps, and the device takes 100."""
    events = []
    for step in range(3):
        at = 12 * step
        events += [label(f"ProfilerStep#{step}", at, 10), op("aten::mm", at, 6, seq=step)]
        events += [kernel("gemm", 5 + 100 * step, 100 - step, 2 * step + 1)]
        events += [launch(at + 1, 2 * step + 1)] * logs_launches
        events += [launch(at + 3, 2 * step + 2), op("aten::log", at + 10, 1)] * (step < 2)
    return trace([*events, launch(29, 9)])


def test_a_step_lasts_until_the_device_has_done_its_work():
    profile = running_ahead()
    assert by(profile.steps(), "wall_ns", "forward_ns", "other_ns", key="index") == {
        0: (105_000, 6000, 99_000),
        1: (99_000, 6000, 93_000),
        2: (99_000, 6000, 93_000),
    }
    data = profile.data
    assert data.run.accounting == Accounting(0, 0, 303_000, 0, 0)
    assert data.device == Device(297_000, 6000, 0, 1000)
    assert data.device_samples.sum(axis=1).tolist() == [99_000, 98_000]
    assert named(data, "between_self_ns") == {"aten::log": 2}


def test_a_kernel_whose_launch_was_not_logged_is_still_its_steps_work():
    logged, unlogged = running_ahead().data, running_ahead(logs_launches=False).data
    assert unlogged.device == logged.device
    assert unlogged.steps.wall_ns.tolist() == logged.steps.wall_ns.tolist()
    assert named(unlogged, "device_busy_ns") == {"gemm": 197}
    assert unlogged.device_samples.sum(axis=1).tolist() == [99_000, 98_000]


def test_a_host_that_waits_for_earlier_steps_does_not_lengthen_its_own():
    events = [label("ProfilerStep#1", 0, 10), launch(1, 1), kernel("gemm", 2, 98, 1)]
    events += [label("ProfilerStep#2", 10, 110), op("aten::item", 10, 100), launch(111, 2)]
    steps = trace([*events, kernel("gemm", 112, 3, 2)]).data.steps
    assert steps.wall_ns.tolist() == [100_000, 20_000]
    assert (steps.forward_ns + steps.other_ns).tolist() == [100_000, 20_000]


def test_gaps_between_steps_are_part_of_the_loop():
    events = [op("aten::empty", 0, 5), label("ProfilerStep#0", 10, 10), op("aten::log", 22, 6)]
    events += [label("ProfilerStep#1", 30, 10), op("aten::mm", 31, 2), launch(31, 1)]
    data = trace([*events, kernel("gemm", 32, 4, 1), op("aten::zero_", 45, 5)]).data
    assert data.run.accounting == Accounting(0, 10_000, 20_000, 10_000, 10_000)
    assert data.steps.between_ns.tolist() == [0, 10_000]
    assert named(data, "between_self_ns") == {"aten::log": 6}
    assert named(data, "device_idle_ns") == {
        "MainThread": 4,
        "aten::log": 6,
        "ProfilerStep*": 5,
        "cudaLaunchKernel": 1,
    }
    assert data.device.idle_ns == 26_000


def test_an_idle_gap_goes_to_the_thread_that_feeds_the_device():
    events = [label("ProfilerStep#1", 0, 100), python("a.py(1): load", 0, 20)]
    events += [launch(20, 1), kernel("forward", 20, 10, 1)]
    events += [python("<built-in method run_backward>", 30, 40)]
    events += [backward("SlowBackward", 35, 30, tid=2), launch(60, 2, tid=2)]
    events += [kernel("backward", 60, 20, 2)]
    events += [python("a.py(9): pin", 0, 100, tid=3), launch(84, 3, tid=3)]
    events += [kernel("Memcpy", 85, 1, 3, cat="gpu_memcpy")]
    events += [python("a.py(5): replica", 90, 8, tid=4), launch(95, 4, tid=4)]
    assert named(trace([*events, kernel("other", 95, 5, 4)]).data, "device_idle_ns") == {
        "load": 20,
        "<built-in method run_backward>": 5,
        "SlowBackward": 25,
        "ProfilerStep*": 9,
        "replica": 5,
    }


def test_backward_reads_the_same_on_autograds_thread_as_on_the_main_one():
    def run(tid):
        events = [python("a.py(1): train", 0, 100), python("nn.Module: Net_0", 1, 9)]
        events += [op("aten::mm", 2, 5, seq=1), op("aten::sin", 8, 1, seq=2)]
        for at, name, number in ((20, "SinBackward0", 2), (60, "MmBackward0", 1)):
            events += [python(f"a.py({at}): f", at - 1, 32)]
            events += [python("<built-in method run_backward>", at, 30)]
            events += [backward(name, at + 5, 20, seq=number, made_on=1, tid=tid)]
            events += [launch(at + 6, at, tid=tid), kernel("gemm", at + 8, 5, at)]
        return trace(events)

    on_main, on_autograds = run(1), run(2)
    assert by(on_autograds.modules(), "backward_ns", key="path") == {"Net": 40_000}
    assert on_autograds.tree().rows == on_main.tree().rows


def test_two_of_autograds_threads_at_once_lose_no_time():
    events = [python("<built-in method run_backward>", 0, 50)]
    events += [backward("First", 5, 20, tid=2), backward("Second", 10, 20, tid=3)]
    assert named(trace(events).data, "self_ns") == {
        "<built-in method run_backward>": 30,
        "First": 20,
        "Second": 20,
    }


def test_overlapping_streams_count_once_and_computation_comes_first():
    events = [kernel("Memcpy", 0, 100, 1, cat="gpu_memcpy"), kernel("ncclKernel", 10, 60, 2, tid=8)]
    events += [kernel("first", 20, 20, 3, tid=9), kernel("second", 30, 20, 4, tid=10)]
    data = trace(events).data
    busy = named(data, "device_busy_ns")
    assert busy == {"Memcpy": 40, "ncclKernel": 30, "first": 20, "second": 10}
    assert data.device == Device(100_000, 0, 30_000, 0)


def test_samples_of_device_time_are_saved_and_merged():
    data = running_ahead().data
    [saved] = formats.read_source(Source.of(hotstep_file.to_bytes(data)))
    ranks = [replace(saved, run=replace(saved.run, rank=rank)) for rank in (0, 1)]
    assert merge(ranks).device_samples.sum(axis=1).tolist() == [198_000, 196_000]
    assert len(merge([saved, saved]).device_samples) == 4


def test_version_1_gets_idle_time_over_whole_steps():
    columns = {}
    fields = encode(replace(running_ahead().data, device=Device(297_000, 1000, 0)), columns)
    upgrades.UPGRADES[1](fields, columns)
    assert Device(**fields["device"]) == Device(297_000, 6000, 0, 1000)


SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 8)), max_size=6)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(SPANS, SPANS)
def test_spans_behave_as_sets(first, second):
    def both(pairs):
        start, length = np.array(pairs, np.int64).reshape(-1, 2).T
        return Spans.union(start, start + length), {t for s, n in pairs for t in range(s, s + n)}

    (a, in_a), (b, in_b), times = both(first), both(second), np.arange(40)
    for spans, instants in ((a, in_a), (a & b, in_a & in_b), (a - b, in_a - in_b)):
        assert set(times[spans.holds(times)]) == instants
        assert spans.total_ns == len(instants)
        assert spans.within(times * 0, times).tolist() == [
            sum(i < t for i in instants) for t in times
        ]
