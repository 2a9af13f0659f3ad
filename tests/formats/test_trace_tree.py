"""The tree that is rebuilt from a trace, with times that can be checked by hand."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotstep.formats.source import Source
from hotstep.formats.trace.device import join_launches
from hotstep.formats.trace.events import read_events
from hotstep.formats.trace.nesting import nest
from hotstep.model.frames import Kind
from hotstep.model.run import Device
from tests.formats.trace_making import (
    backward,
    by,
    kernel,
    label,
    launch,
    op,
    paths,
    python,
    span,
    text,
    trace,
)


def origins(profile):
    data = profile.data
    return {
        data.frame_of(node).name.rpartition(" ")[2]: data.frame_of(origin).name
        if origin >= 0
        else None
        for node in np.flatnonzero(data.is_kind(Kind.BACKWARD))
        for origin in [data.nodes.origin[node]]
    }


def test_a_label_is_trimmed_to_the_frames_that_it_crosses():
    profile = trace(
        [
            python("a.py(1): main", 0, 100),
            python("p.py(1): __enter__", 10, 10),
            label("region", 15, 70),
            python("a.py(5): work", 30, 40),
            op("aten::mm", 35, 30),
            python("p.py(9): __exit__", 80, 10),
        ]
    )
    assert paths(profile) == {
        "main": 20,
        "main > __enter__": 10,
        "main > region": 20,
        "main > region > work": 10,
        "main > region > work > aten::mm": 30,
        "main > __exit__": 10,
    }
    assert "Trimmed 1 span" in profile.data.notes[0]


def test_rounded_times_still_nest():
    events = [op("inner", 0, 10, external=2), op("outer", 0, 10, external=1), launch(0, 1, dur=11)]
    events += [op("next", 20, 5), launch(25, 2, dur=0)]
    assert paths(trace(events)) == {
        "outer": 0,
        "outer > inner": 0,
        "outer > inner > cudaLaunchKernel": 10,
        "next": 5,
        "next > cudaLaunchKernel": 0,
    }


CATEGORIES = ["cpu_op", "user_annotation", "python_function", "cuda_runtime"]
SPANS = st.tuples(
    st.sampled_from(CATEGORIES), st.integers(0, 30), st.integers(0, 30), st.booleans()
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(SPANS, min_size=1, max_size=25))
def test_any_overlaps_keep_counts_and_never_count_time_twice(spans):
    data = trace([span(cat, cat, ts, dur, tid=int(other)) for cat, ts, dur, other in spans]).data
    counts = Counter()
    for node, calls in enumerate(data.nodes.calls):
        counts[data.frame_of(node).name] += calls
    assert +counts == Counter(cat for cat, *_ in spans)
    covered = {(other, t) for _, ts, dur, other in spans for t in range(ts, ts + dur)}
    assert data.nodes.self_ns.sum() <= len(covered) * 1000


def test_built_ins_are_named_as_cprofile_names_them():
    names = {
        "<built-in function len>": "<built-in method builtins.len>",
        "<built-in method append of list object at 0x7f01>": "<method 'append' of 'list' objects>",
        "<built-in method append of list object at 0x7f02>": "<method 'append' of 'list' objects>",
        "<built-in method relu of type object at 0x7f03>": "<built-in method relu>",
    }
    profile = trace([python(name, i, 1) for i, name in enumerate(names)])
    assert by(profile.functions(), "calls") == Counter(names.values())


def test_kernels_join_their_launches_and_the_rest_get_a_row():
    events = [
        op("aten::linear", 0, 20, handle=70),
        op("aten::mm", 2, 10, handle=71),
        launch(3, 5),
        kernel("gemm", 100, 30, 5),
        kernel("second of a graph", 130, 10, 5),
        kernel("ncclKernel_AllReduce", 120, 50, 99, tid=8),
        kernel("Memcpy", 160, 20, 98, cat="gpu_memcpy"),
        kernel("Memset", 200, 5, 97, cat="gpu_memset"),
        span("cuda_sync", "Stream Sync", 0, 900, pid=0),
    ]
    profile = trace(events)
    rows = by(profile.ops(), "device_self_ns", "device_total_ns")
    assert (rows["aten::linear"], rows["aten::mm"]) == ((0, 40_000), (40_000, 40_000))
    assert [ns for name, (ns, _) in rows.items() if "launch" in name] == [75_000]
    assert profile.data.device == Device(85_000, 120_000, 30_000, 20_000)
    columns = read_events(Source.of(text(events).encode()))
    assert join_launches(columns, nest(columns)).record_function_id.tolist() == [71, 71, -1, -1, -1]


def test_backward_goes_to_the_last_operator_with_its_number():
    profile = trace(
        [
            op("aten::to", 0, 1, seq=5),
            op("aten::linear", 2, 8, seq=5),
            op("aten::addmm", 3, 5, seq=5),
            op("aten::relu", 11, 1, seq=6),
            op("aten::item", 13, 1, seq=7),
            backward("ReluBackward0", 20, 4, tid=2),
            op("ReluBackward0", 21, 2, tid=2, seq=6, made_on=1),
            backward("AddmmBackward0", 25, 4, tid=2, seq=5, made_on=1),
            backward("torch::autograd::AccumulateGrad", 30, 1, tid=2),
            backward("EarlierBackward0", 32, 1, tid=2, seq=2, made_on=1),
        ]
    )
    assert origins(profile) == {
        "ReluBackward0": "aten::relu",
        "AddmmBackward0": "aten::addmm",
        "torch::autograd::AccumulateGrad": "aten::addmm",
        "EarlierBackward0": None,
    }
    makers = np.flatnonzero(profile.data.nodes.graph_nodes)
    assert [profile.data.frame_of(node).name for node in makers] == ["aten::addmm", "aten::relu"]


@pytest.mark.parametrize("number", [5, 6])
def test_a_change_to_a_view_is_the_origin_of_its_copy_and_of_what_that_accumulates(number):
    events = [op("aten::select", 0, 1, seq=3), op("aten::mul_", 2, 1, seq=4)]
    events += [op("aten::sum", 4, 1, seq=7)]
    events += [backward("torch::autograd::CopySlices", 10, 1, seq=number, made_on=1)]
    events += [backward("torch::autograd::AccumulateGrad", 12, 1)]
    assert origins(trace(events)) == {
        "torch::autograd::CopySlices": "aten::mul_",
        "torch::autograd::AccumulateGrad": "aten::mul_",
    }


def test_threads_number_their_nodes_apart():
    events = [op("aten::exp", 0, 1, seq=0), op("aten::sin", 0, 1, seq=0, tid=2)]
    events += [backward("SinBackward0", 5, 1, seq=0, made_on=1)]
    events += [backward("ExpBackward0", 7, 1, seq=0, made_on=2)]
    assert origins(trace(events)) == {"SinBackward0": "aten::sin", "ExpBackward0": "aten::exp"}


def test_a_scripted_graph_is_the_origin_of_its_node():
    events = [op("aten::item", 0, 1, seq=4), op("forward", 2, 9), op("aten::mm", 3, 1, seq=5)]
    events += [backward("DifferentiableGraphBackward", 20, 5, seq=4, made_on=1)]
    assert origins(trace(events)) == {"DifferentiableGraphBackward": "forward"}


def test_modules_are_nested_by_their_calls():
    calls = [("Net_0", 0, 50), ("Linear_0", 5, 10), ("Net_1", 60, 20), ("Linear_0", 62, 3)]
    events = [python(f"nn.Module: {name}", ts, dur) for name, ts, dur in calls]
    events += [op("aten::mm", 6, 2, seq=1), backward("MmBackward0", 90, 8, seq=1, made_on=1)]
    assert by(trace(events).modules(), "class", "calls", "backward_ns", key="path") == {
        "Net": ("Net", 1, 8000),
        "Net.Linear_0": ("Linear", 2, 8000),
        "Net#2": ("Net", 1, 0),
    }


def test_call_stacks_of_2021_give_lines():
    stack = "net.py(12): forward;train.py(40): <module>"
    profile = trace(
        [
            span("Operator", "aten::linear", 0, 10, stack=stack, seq=1),
            span("Operator", "aten::addmm", 1, 8, stack=stack, seq=1, tid="1"),
            span("Operator", "AddmmBackward", 20, 30, seq=1, made_on=1, tid=2),
        ]
    )
    assert paths(profile)["<module> > forward > aten::linear > aten::addmm"] == 8
    assert by(profile.lines(), "forward_ns", "backward_ns", key="line")[12] == (10_000, 30_000)
    assert by(profile.functions(), "calls")["forward"] is None


def test_steps_have_phases_and_leave_out_warm_up():
    events = [python("a.py(1): loop", 0, 400), label("ProfilerStep#3", 310, 5)]
    for step, at in enumerate([10, 110, 210]):
        events += [
            label(f"ProfilerStep#{step}", at, 100),
            label("enumerate(DataLoader)#_Iter.__next__", at, 10),
            python("nn.Module: Net_0", at + 10, 20 + step),
            op("aten::mm", at + 12, 5 + step),
            backward("MmBackward0", at + 40, 30, tid=2),
            label("Optimizer.step#SGD.step", at + 80, 15),
        ]
    profile = trace(events)
    columns = "wall_ns", "data_ns", "forward_ns", "backward_ns", "optimizer_ns", "other_ns"
    assert by(profile.steps(), *columns, key="index") == {
        i: tuple(1000 * us for us in (100, 10, 20 + i, 30, 15, 25 - i)) for i in range(3)
    }
    data = profile.data
    [mm] = [node for node in range(len(data.nodes)) if data.frame_of(node).name == "aten::mm"]
    assert (data.nodes.steady_calls[mm], data.nodes.steady_self_ns[mm]) == (2, 13_000)
    assert data.step_samples[:, mm].tolist() == [6000, 7000]
    assert data.step_samples.sum() == data.nodes.steady_self_ns.sum() == 2 * 130_000


def test_without_marks_the_last_of_several_optimizers_ends_a_step():
    events = [op("aten::empty", 0, 5)]
    for at in (100, 200):
        events += [op("aten::mm", at, 10, seq=at), label("Optimizer.step#SGD.step", at + 20, 5)]
        events += [label("Optimizer.step#Adam.step", at + 30, 5)]
    assert by(trace(events).steps(), "wall_ns", key="index") == {0: 35_000, 1: 100_000}


def test_the_deepest_stack_leaves_out_imports():
    events = [python("a.py(1): f", i, 20 - 2 * i) for i in range(3)]
    events += [
        python("<frozen importlib._bootstrap>(1): load", 30 + i, 20 - 2 * i) for i in range(6)
    ]
    profile = trace(events)
    assert profile.stacks().depth == 3
    assert by(profile.functions(), "calls", "primitive_calls", "total_ns")["f"] == (3, 1, 20_000)
