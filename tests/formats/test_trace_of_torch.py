"""Traces that the installed torch writes, against planted costs and against the recorder."""

import json
import runpy
from collections import Counter

import pytest

import hotstep
from hotstep.model.torch_names import BACKWARD_PREFIX
from tests.formats.trace_making import by
from tests.shared_files import EXAMPLES

torch = pytest.importorskip("torch")


def traced(program, path, **options):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], **options) as run:
        program()
    run.export_chrome_trace(str(path))
    events = json.loads(path.read_text())["traceEvents"]
    return hotstep.load(path), sorted((e for e in events if e["ph"] == "X"), key=lambda e: e["ts"])


def train():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    optimizer = torch.optim.AdamW(layer.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        with torch.profiler.record_function("region"):
            loss = layer(torch.randn(2, 3, 8)).square().mean()
        loss.backward()
        optimizer.step()


@pytest.fixture(scope="module", autouse=True)
def imports_done():
    train()


def test_planted_backward_times_land_on_their_modules(tmp_path):
    planted = runpy.run_path(str(EXAMPLES / "planted.py"))
    profile, events = traced(lambda: planted["train"](20), tmp_path / "t.json", with_stack=True)
    # A busy machine oversleeps, so the truth is what each sleep took. They run head first.
    sleeps = [e["dur"] * 1000 for e in events if e["name"] == BACKWARD_PREFIX + "DelayBackward"]
    truth = {f"Net.Stage_{3 - turn}": sum(sleeps[turn::4]) for turn in (1, 2, 3)}
    found = by(profile.modules(), "backward_ns", key="path")
    for (path, slept), planted_ms in zip(truth.items(), (20, 4, 12), strict=True):
        own = found[path] - sum(ns for below, ns in found.items() if below.startswith(path + "."))
        assert own == pytest.approx(slept, rel=1e-6)
        assert own >= 20 * planted_ms * 1e6
    assert found["Net"] - sum(found[path] for path in truth) == pytest.approx(sum(sleeps[::4]))
    assert profile.data.run.steps == 20


@pytest.mark.parametrize("with_stack", [False, True])
def test_operator_counts_are_those_of_the_file(tmp_path, with_stack):
    profile, events = traced(train, tmp_path / "t.json", with_stack=with_stack, record_shapes=True)
    counts = Counter(e["name"] for e in events if e["cat"] in ("cpu_op", "user_annotation"))
    assert by(profile.ops(), "calls") == counts


def test_operator_counts_are_those_of_the_recorder(tmp_path):
    profile, _ = traced(train, tmp_path / "t.json", with_stack=True)
    with hotstep.profile() as recording:
        train()
    assert by(recording.result.ops(), "calls") == by(profile.ops(), "calls")
