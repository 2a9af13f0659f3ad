"""The join, on traces from real GPUs. The truth is the traces' own `External id`."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest

from hotstep.formats.source import Source
from hotstep.formats.trace.events import read_events
from hotstep.model.builder import Builder
from hotstep.model.frames import DEVICE_KINDS, OPERATOR_KINDS, Kind
from hotstep.model.run import Run
from hotstep.record.spool.records import Trace
from hotstep.record.writer.device import placing
from hotstep.record.writer.device.growth import Growth
from hotstep.record.writer.device.tally import PlacedWindow
from hotstep.record.writer.device.window import Window
from tests.shared_files import CORPUS, needs_corpus


@needs_corpus
@pytest.mark.parametrize(
    "name",
    [
        "tracelens_h100_bert_stacks_memory",
        "tracelens_mi300_resnet18_train_stacks",
        "tracelens_mi300_torch_compile",
        "hta_mi250_rocm62_train",
    ],
)
def test_kernels_reach_the_operator_that_the_trace_names(name):
    path = CORPUS / "traces" / f"{name}.json.gz"
    trace = json.loads(gzip.decompress(path.read_bytes()))
    operators = [event for event in trace["traceEvents"] if event.get("cat") == "cpu_op"]
    # Nothing asked for handles when these were recorded, so they are given here, in no order.
    handles = np.random.default_rng(0).permutation(len(operators)) + 1
    builder = Builder(("calls", "self_ns"))
    thread, nodes = builder.thread(), []
    for event, handle in zip(operators, handles.tolist(), strict=True):
        event["args"]["Record function id"] = handle
        nodes.append(builder.node(thread, builder.frame(Kind.OPERATOR, event["name"])))
    names = {event["args"]["External id"]: event["name"] for event in operators}
    expected = Counter()
    for event in trace["traceEvents"]:
        is_activity = event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")
        if is_activity and event["args"].get("External id") in names:
            expected[names[event["args"]["External id"]]] += event["dur"] * 1000

    window = Window(read_events(Source.of(json.dumps(trace).encode())), Trace("", 0, 0, True, 0))
    placed = placing.by_handle(window, handles, np.array(nodes))
    calls = window.calls
    tally = PlacedWindow(window, placed, placing.NO_CALLS).tally(calls.start[0], calls.end[0])
    growth = Growth(builder.build(Run("native")), np.arange(len(builder)), is_steady=False)
    growth.add(tally)
    profile = growth.profile([])

    found, operator = Counter(), profile.nodes.nearest(profile.is_kind(*OPERATOR_KINDS))
    for node in np.flatnonzero(profile.is_kind(*DEVICE_KINDS) & (operator >= 0)):
        assert profile.kind[profile.nodes.parent[node]] == Kind.RUNTIME
        found[profile.frame_of(operator[node]).name] += profile.nodes.device_ns[node]
    assert expected
    assert found == pytest.approx(expected, rel=1e-3)
    assert (
        0
        < tally.device.busy_ns
        == profile.nodes.device_busy_ns.sum()
        <= profile.nodes.device_ns.sum()
    )
