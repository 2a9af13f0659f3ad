"""Real traces, against totals that a separate script summed and figures that others published."""

import json
from dataclasses import astuple
from functools import cache

import pytest

import hotstep
from hotstep.model.frames import Kind
from tests.shared_files import CORPUS, needs_corpus

pytestmark = needs_corpus
EXPECTED = json.loads((CORPUS / "expected.json").read_text()) if CORPUS.is_dir() else {}
TRACES = [name for name in EXPECTED if name.startswith("traces/")]


@cache
def load(name):
    return hotstep.load(CORPUS / name)


def published(title):
    return [(n, f) for n in TRACES if (f := EXPECTED[n].get("published_us", {}).get(title))]


def operators(name):
    return {row["name"]: row for row in load(name).ops().rows}


@pytest.mark.parametrize("name", TRACES)
def test_totals(name):
    expected, data = EXPECTED[name], load(name).data
    assert data.run.rank == expected["rank"]
    assert (data.device.busy_ns if data.device else 0) == expected["device_busy_ns"]
    rows = load(name).kernels().rows if data.device else []
    for kind, key in [("kernel", "kernels"), ("memcpy", "memcpy"), ("memset", "memset")]:
        own = [row for row in rows if row["kind"] == kind]
        found = {"calls": sum(r["calls"] for r in own), "ns": sum(r["device_ns"] for r in own)}
        assert found == expected[key]
    rows = operators(name)
    assert {op: rows[op]["calls"] for op in expected["operator_calls"]} == expected[
        "operator_calls"
    ]


@pytest.mark.parametrize("name", [n for n in TRACES if EXPECTED[n]["kernels"]["calls"]])
def test_share_of_kernel_time_with_a_launch(name):
    data = load(name).data
    kernels = data.is_kind(Kind.KERNEL)
    launched = kernels & data.nodes.of_parent(data.is_kind(Kind.RUNTIME), False)
    share = data.nodes.device_ns[launched].sum() / data.nodes.device_ns[kernels].sum()
    assert share == pytest.approx(EXPECTED[name]["kernel_time_share_with_launch"], abs=1e-6)


@pytest.mark.parametrize(("name", "figures"), published("TraceLens timeline"))
def test_published_timelines(name, figures):
    device = load(name).data.device
    assert device.busy_ns == pytest.approx(figures["busy_time"] * 1000, abs=100)
    assert device.idle_between_kernels_ns == pytest.approx(figures["idle_time"] * 1000, abs=100)
    assert device.exposed_communication_ns == figures["exposed_comm_time"] * 1000


@pytest.mark.parametrize(("name", "figures"), published("TraceLens device self time by operator"))
def test_tracelens_operator_tables(name, figures):
    rows = operators(name)
    for figure in figures:
        row = rows[figure["name"]]
        assert row["device_self_ns"] == pytest.approx(figure["direct_kernel_us"] * 1000, abs=100)


@pytest.mark.parametrize("name", [n for n in TRACES if EXPECTED[n]["device_busy_ns"]])
def test_busy_and_idle_time_add_up_to_the_loop(name):
    data = load(name).data
    steps, nodes = data.steps, data.nodes
    loop_ns = (steps.wall_ns + steps.between_ns)[steps.warmup == 0].sum() or data.run.wall_ns
    assert nodes.device_busy_ns.sum() + nodes.device_idle_ns.sum() == loop_ns
    assert (nodes.device_busy_ns <= nodes.device_ns).all()
    if data.run.accounting:
        assert sum(astuple(data.run.accounting)) == data.run.wall_ns


def test_a_long_step_with_one_tiny_kernel_is_idle():
    data = load("traces/hta_a100_triton_driver_launch.json.gz").data
    assert data.device.idle_ns == data.steps.wall_ns[0] - 1760 > 13e9


def test_steps_of_a_host_that_runs_ahead_last_as_long_as_their_kernels():
    data = load("traces/hta_v100_ddp_ns_resolution.json.gz").data  # the host's first took 35 ms
    assert (data.steps.wall_ns >= data.device_samples.sum(axis=1)).all()
    assert data.steps.wall_ns[1:] == pytest.approx(95.6e6, rel=0.01)


def test_nanosecond_times_invent_no_overlaps():
    notes = load("traces/hta_v100_ddp_ns_resolution.json.gz").data.notes
    assert not any("Trimmed" in note for note in notes)
