"""The loop for one step, and the side that bounds it."""

import numpy as np
import pytest

from hotstep.model.run import Device
from hotstep.model.steps import Steps
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.bound import bound
from hotstep.views.analysis.loop import Loop
from tests.trees import tree


def by_name(loop, values):
    profile = loop.attribution.profile
    return {profile.frame_of(n).name: v for n, v in enumerate(values.tolist()) if v > 0}


def steps(wall, **columns):
    return Steps.of(wall_ns=np.array(wall), forward_ns=np.array(wall), **columns)


def test_a_step_and_its_gap_without_warm_up_or_set_up():
    profile = tree(
        """
        main a.py:1 self=7
          import torch self=9000
          learn a.py:5 calls=3 steady_calls=2 self=700 steady=200
          act a.py:9 calls=12 between_calls=8 self=900 between_self_ns=600
        """,
        steps=steps([500, 100, 100], between_ns=np.array([0, 300, 300])),
        steady_steps=2,
    )
    loop = Loop(Attribution(profile))
    assert (loop.steps, loop.step_ns, loop.between_ns, loop.wall_ns) == (2, 100, 300, 400)
    assert by_name(loop, loop.self_ns) == {"learn": 100, "act": 300}
    assert by_name(loop, loop.between_self_ns) == {"act": 300}
    assert by_name(loop, loop.calls) == {"learn": 1, "act": 4}
    assert by_name(loop, loop.attribution.nodes.cumulative_ns)["main"] == 400
    assert Loop(loop.attribution).wall_ns == 400


def test_gaps_that_were_not_measured_are_empty():
    drawn = "learn a.py:5 calls=3 steady_calls=2 self=700 steady=200"
    loop = Loop(Attribution(tree(drawn, steps=steps([500, 100, 100]), steady_steps=2)))
    assert (loop.between_ns, loop.wall_ns) == (None, 100)
    assert by_name(loop, loop.self_ns) == {"learn": 100}


def test_without_steps_it_is_the_run_less_its_imports():
    profile = tree("main a.py:1 self=70\n  import torch self=9000", wall_ns=9070)
    loop = Loop(Attribution(profile))
    assert (loop.steps, loop.wall_ns) == (None, 70)
    assert loop.attribution.profile is profile


def test_backward_on_another_thread_is_on_the_clock_once():
    profile = tree("""
        thread MainThread
          main a.py:1
            op aten::mm self=10 id=mm
            builtin run_backward self=50
        thread autograd
          backward MmBackward0 origin=mm self=45
        thread tqdm
          wait t.py:1 self=60
    """)
    assert Loop(Attribution(profile)).clock_ns.sum() == pytest.approx(60)


@pytest.mark.parametrize(
    ("busy", "waiting", "side"),
    [(96, 0, "device"), (32, 30, "host"), (60, 0, "host"), (60, 55, "device")],
)
def test_the_side_that_bounds_the_step(busy, waiting, side):
    profile = tree(
        f"""
        op aten::mm steady_calls=1 self={100 - waiting} steady={100 - waiting}
          runtime cudaLaunchKernel steady_calls=1
            kernel gemm steady_calls=1 device={busy}
        runtime cudaStreamSynchronize steady_calls=1 self={waiting} steady={waiting}
        """,
        steps=steps([100], warmup=np.zeros(1)),
        steady_steps=1,
        device=Device(busy, 100 - busy, 0),
    )
    found = bound(Loop(Attribution(profile)))
    assert (found.side, found.busy_share) == (side, busy / 100)


def test_the_thread_that_pins_batches_is_not_on_the_clock():
    profile = tree("""
        thread MainThread
          op aten::mm self=10
        thread pinning
          _pin_memory_loop pin_memory.py:1 self=9
            op aten::pin_memory self=1
    """)
    assert Loop(Attribution(profile)).clock_ns.sum() == 10
