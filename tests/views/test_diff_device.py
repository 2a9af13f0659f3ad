"""Comparing runs in which a device works behind the host, on drawn trees."""

from dataclasses import replace

import numpy as np
import pytest

from hotstep.model.run import Device
from hotstep.model.steps import Steps
from hotstep.views.diff import diff
from hotstep.views.diff.aspects import ASPECTS
from tests.trees import tree

STEPS = 16


def run(product_ms=20, item=True, stall_ms=0, backward_ms=0.1, jitter=0.01, seed=0):
    """Two layers of one product each. The host takes 0.1 ms to launch one."""
    busy_ms = 2 * product_ms
    step_ms = busy_ms + (stall_ms + backward_ms + 0.2) * item

    def host(ms):
        return f"self={ms * 1e6 * STEPS} steady={ms * 1e6 * STEPS} {counts}"

    counts = f"calls={STEPS} steady_calls={STEPS}"
    layers = "".join(
        f"""
          module Net.fc{n} @2 class=Linear {counts}
            op aten::mm @2 id=mm {host(0.05)}
              runtime cudaLaunchKernel {host(0.05)}
                kernel gemm device={product_ms * 1e6 * STEPS} calls={STEPS}"""
        for n in (1, 2)
    )
    drawn = f"""
        main train.py:1 {host(0.01)}{layers}
          builtin sleep @3 {host(stall_ms)}
          builtin run_backward @4 phase=backward {host(backward_ms)}
          op aten::item @5 {host(0.01)}
            runtime cudaStreamSynchronize {host(busy_ms if item else 0.01)}
        thread autograd
          backward MmBackward0 origin=mm {host(backward_ms)}
        thread pin
          _pin_memory_loop /lib/torch/utils/data/_utils/pin_memory.py:1 {host(0.01)}
            builtin poll {host(step_ms)}
            op aten::pin_memory {host(0.01)}
    """
    profile = tree(
        drawn,
        steps=Steps.of(wall_ns=np.full(STEPS, step_ms * 1e6), warmup=np.zeros(STEPS)),
        recorded_steps=STEPS,
        steady_steps=STEPS,
        device_steps=STEPS,
        device=Device(round(busy_ms * 1e6 * STEPS), round((step_ms - busy_ms) * 1e6 * STEPS), 0),
    )
    chance, nodes = np.random.default_rng(seed), profile.nodes
    return replace(
        profile,
        **{
            name: np.outer(chance.lognormal(0, spread, STEPS), ns / STEPS).astype(np.float32)
            for name, ns, spread in (
                ("step_samples", nodes.steady_self_ns, 0.01),
                ("device_samples", nodes.device_ns, jitter),
            )
        },
    )


def changed(table):
    key = table.columns[0].key
    return {
        row[key]: (row["verdict"], row["cause"]) for row in table.rows if row["verdict"] != "same"
    }


@pytest.mark.parametrize("by", ASPECTS)
def test_a_host_that_runs_ahead_is_no_change_from_one_that_waits(by):
    table = diff([run(item=False)], [run(seed=1)], by)
    assert table.beside["overall"]["verdict"] == "same"
    assert changed(table) == {}


@pytest.mark.parametrize("stall_ms", [0, 200])
def test_slower_kernels_make_their_modules_slower_and_not_the_wait_for_them(stall_ms):
    table = diff([run(stall_ms=stall_ms)], [run(40, stall_ms=stall_ms, seed=1)])
    assert changed(table) == {f"Net.fc{n}": ("slower", "on the device") for n in (1, 2)}
    assert [row["path"] for row in table.rows[:2]] == ["Net.fc1", "Net.fc2"]
    assert table.beside["overall"]["verdict"] == "slower"


@pytest.mark.parametrize(("by", "stalled"), [("modules", "(outside any module)"), ("lines", 3)])
@pytest.mark.parametrize("verdict", ["slower", "faster"])
def test_a_stall_beside_slower_kernels_counts_without_the_wait_for_them(by, stalled, verdict):
    sides = [run()], [run(40, stall_ms=8, seed=1)]
    table = diff(*(sides if verdict == "slower" else reversed(sides)), by)
    *on_device, last = rows = [row for row in table.rows if row["verdict"] != "same"]
    assert {row["verdict"] for row in rows} == {verdict}
    assert {row["cause"] for row in on_device} == {"on the device"}
    assert last["path" if by == "modules" else "line"] == stalled


def test_the_whole_is_the_same_in_every_view():
    wholes = [diff([run()], [run(23, seed=1)], by).beside["overall"] for by in ASPECTS]
    assert wholes[0]["verdict"] == "slower" and all(whole == wholes[0] for whole in wholes)


@pytest.mark.parametrize(("jitter", "verdict"), [(0.01, "slower"), (0.3, "same")])
def test_device_time_is_judged_by_its_spread_over_steps(jitter, verdict):
    (row,) = diff([run(jitter=jitter)], [run(22, jitter=jitter, seed=1)], "kernels").rows
    assert (row["before_ns"], row["after_ns"], row["verdict"]) == (40e6, 44e6, verdict)


def test_a_host_that_keeps_the_device_waiting_is_slower():
    table = diff([run()], [run(stall_ms=8, seed=1)], "functions")
    assert list(changed(table)) == ["sleep"]
    assert table.beside["overall"]["verdict"] == "slower"


def test_backward_on_autograds_thread_counts_once():
    table = diff([run()], [run(backward_ms=20, seed=1)])
    assert changed(table) == {"Net.fc2": ("slower", "slower calls, in backward")}
    assert sum(row["change_ns"] for row in table.rows) == pytest.approx(19.9e6)
