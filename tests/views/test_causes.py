import numpy as np
import pytest

import hotstep
from hotstep.errors import HotstepError
from hotstep.model.run import Device, Peaks
from hotstep.model.steps import Steps
from tests.shared_files import CORPUS, needs_corpus
from tests.trees import tree

MS = 1_000_000
CPU = Peaks("a CPU", {"float32": 100e9}, {0: 100e9})
BIG = "float32[1000,1000]"


def looping(text, step_ms, steps=(), **rest):
    """Two steps, of which the second is the loop."""
    columns = {name: np.full(2, value) for name, value in dict(steps).items()}
    steps = Steps.of(wall_ns=np.full(2, step_ms * MS), **columns)
    return hotstep.Profile(tree(text, steps=steps, steady_steps=1, recorded_steps=2, **rest))


def node(name, ms, calls=1):
    return f"{name} self={2 * ms * MS} steady={ms * MS} calls={2 * calls} steady_calls={calls}"


def milliseconds(table):
    return {row["cause"]: round(row["time_ns"] / MS, 1) for row in table.rows}


STEP = f"""
    {node("main train.py:1", 3)}
      {node("load data.py:5 @2 phase=data", 4)}
        {node("op aten::stack", 2)}
      {node("module Net @3", 0)}
        {node("builtin torch.matmul", 1)}
          {node("op aten::mm", 25)} inputs="{BIG} {BIG}"
        {node("op aten::gelu", 5)} inputs="{BIG}"
        {node("op aten::view", 2, calls=1000)}
        {node("op aten::contiguous", 0)}
          {node("op aten::copy_", 1.5)} inputs="{BIG} {BIG}"
          {node("op aten::empty", 0.5)}
      {node("gc collection @4", 2.5)}
      {node("builtin '<built-in method time.sleep>' @5", 1)}
      {node("op c10d::allreduce_ @6", 0.5)}
    thread progress
      {node("show bar.py:1", 48)}
"""


def test_each_planted_cost_goes_to_its_cause_and_they_add_up():
    table = looping(STEP, 50, cpu_peaks=CPU).causes()
    assert milliseconds(table) == {
        "matrix-math": 25,
        "other-operators": 5,
        "copies": 1.5,
        "communication": 0.5,
        "dispatch": 3,
        "data": 6,
        "allocation": 0.5,
        "garbage-collection": 2.5,
        "waiting": 1,
        "python": 3 + 2,  # and what no call covers
    }
    assert sum(row["time_ns"] for row in table.rows) == pytest.approx(50 * MS, abs=10)
    first = table.rows[0]
    assert (first["file"], first["line"], first["module"]) == ("train.py", 3, "Net")
    assert first["device_idle"] is None
    assert table.utilisation["percent_of_peak"] == 40


def test_the_summary_opens_with_the_largest_cause():
    said = " ".join(str(looping(STEP, 50, cpu_peaks=CPU).summary()).split())
    assert "Matrix products take 50% of a step, at 80% of this CPU's float32 peak." in said


def test_a_share_is_of_the_loop_when_much_of_it_lies_between_steps():
    profile = looping(STEP, 20, {"between_ns": 30 * MS}, cpu_peaks=CPU)
    assert "Matrix products take 50% of the loop," in " ".join(str(profile.summary()).split())


def test_the_system_time_of_page_faults_is_allocation():
    drawn = f"{node('op aten::zero_', 10)} page_faults=2000"
    table = looping(drawn, 10, {"system_ns": 4 * MS, "page_faults": 2000}).causes()
    assert milliseconds(table) == {"other-operators": 6, "allocation": 4, "dispatch": 0}


def test_with_a_device_the_causes_follow_its_timeline():
    drawn = f"""
        {node("main train.py:1", 2)} device_idle_ns={1 * MS}
          {node("load data.py:5 @2 phase=data", 3)} device_idle_ns={3 * MS}
          {node("op aten::mm @3", 1)} device_idle_ns={MS / 2}
            {node("runtime cudaFree", 1)} device_idle_ns={MS / 2}
            {node("runtime cudaLaunchKernel", 3)}
              kernel anything device={8 * MS} device_busy_ns={4 * MS}
              kernel ncclDevKernel_AllReduce device={6 * MS} device_busy_ns={1 * MS}
    """
    rows = looping(drawn, 10, device=Device(10 * MS, 10 * MS, 0)).causes().rows
    assert {(row["cause"], row["device_idle"]): row["time_ns"] / MS for row in rows} == {
        ("matrix-math", False): 4,
        ("communication", False): 1,
        ("data", True): 3,
        ("python", True): 1,
        ("dispatch", True): 0.5,
        ("allocation", True): 0.5,
    }


def test_a_source_that_cannot_see_operators_does_not_call_everything_python():
    with pytest.raises(HotstepError, match="no operators"):
        hotstep.Profile(tree("main train.py:1 self=5", collector="speedscope")).causes()


@needs_corpus
@pytest.mark.parametrize(
    ("name", "leading"),
    [
        ("hta_cpu_gloo_rank34.json.gz", ("communication", None)),
        ("param_dlrm_8ranks", ("communication", False)),
        ("tracelens_h100_bert_stacks_memory.json.gz", ("dispatch", True)),
        ("tracelens_mi300_resnet18_train_stacks.json.gz", ("allocation", True)),
        ("tracelens_mi300_torch_compile.json.gz", ("matrix-math", False)),
    ],
)
def test_real_traces_add_up_to_their_loop(name, leading):
    profile = hotstep.load(CORPUS / "traces" / name)
    rows, steps = profile.causes().rows, profile.data.steps
    loop_ns = (steps.wall_ns + steps.between_ns)[steps.warmup == 0].sum()
    expected = loop_ns or profile.data.run.wall_ns
    assert sum(row["time_ns"] for row in rows) == pytest.approx(expected, rel=1e-4)
    assert (rows[0]["cause"], rows[0]["device_idle"]) == leading
