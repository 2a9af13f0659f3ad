"""A trace keeps when the calls and kernels of its typical and its slowest step ran."""

import json

import numpy as np

from hotstep.formats.trace.timelines import longest
from tests.formats.trace_making import kernel, label, launch, op, trace


def calls(profile, timeline):
    columns = timeline.node, timeline.start_ns / 1000, timeline.duration_ns / 1000
    return {(profile.frame_of(n).name, start, ns) for n, start, ns in zip(*columns, strict=True)}


def test_the_slowest_step_is_the_devices_and_is_kept_until_its_kernels_end():
    events = []
    for step, us in enumerate([500, 20, 130, 30]):
        at = 1000 * step
        events += [label(f"ProfilerStep#{step}", at, 50), op("aten::mm", at + 2, 6)]
        events += [launch(at + 3, step + 1), kernel("gemm", at + 10, us, step + 1)]
    profile = trace(events).data
    slowest, typical = profile.timelines
    assert (slowest.title, slowest.step, slowest.wall_ns) == ("slowest", 2, 140_000)
    assert (typical.title, typical.step, typical.wall_ns) == ("typical", 3, 50_000)
    on_host = {("ProfilerStep*", 0, 50), ("aten::mm", 2, 6), ("cudaLaunchKernel", 3, 1)}
    assert calls(profile, slowest) == {*on_host, ("gemm", 10, 130)}
    assert slowest.self_ns.sum() == 50_000


def test_a_trace_without_steps_is_kept_whole_and_exports_a_track_for_the_device(tmp_path):
    profile = trace([op("aten::mm", 100, 6), launch(101, 1), kernel("gemm", 110, 20, 1)])
    (whole,) = profile.data.timelines
    assert whole.wall_ns == 30_000
    assert ("gemm", 10, 20) in calls(profile.data, whole)
    profile.export(tmp_path / "a.json", to="perfetto")
    events = json.loads((tmp_path / "a.json").read_text())["traceEvents"]
    assert {"device", "the whole trace"} <= {e["args"]["name"] for e in events if e["ph"] == "M"}


def test_a_full_timeline_keeps_the_longest_calls():
    kept, shortest_ns = longest(np.array([5, 1, 9, 7]), most=2)
    assert (sorted(kept), shortest_ns) == ([2, 3], 7)
