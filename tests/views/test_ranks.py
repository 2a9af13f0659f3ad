import pytest

import hotstep
from hotstep.api.result import Profile
from hotstep.model.merge import merge
from tests.formats.trace_making import backward, by, kernel, label, op, python, trace
from tests.shared_files import CORPUS, needs_corpus

RUN_BACKWARD = "<built-in method run_backward of torch._C._EngineBase object at 0x1>"
# Each gives the events of a wait from `at`, for `us` microseconds.
WAITS = {
    "nccl": lambda at, us: [kernel("ncclDevKernel_AllReduce", at, us, 1)],
    "gloo without stacks": lambda at, us: [label("gloo:all_reduce", at, us, tid=2)],
    "all_reduce": lambda at, us: [
        python("torch/distributed/distributed_c10d.py(9): all_reduce", at, us),
        python("<built-in method wait of PyCapsule object at 0x1>", at + 1, us - 2),
        label("gloo:all_reduce", at, us, tid=2),
    ],
    "DDP": lambda at, us: [
        python(RUN_BACKWARD, at - 10, us + 10),
        backward("torch::autograd::AccumulateGrad", at - 10, 10),
        op("c10d::allreduce_", at - 5, 0),
    ],
}


def job(works, wait=WAITS["nccl"]):
    """`works` has, for each rank, its milliseconds of work in each step of 100."""
    ranks = []
    for rank, steps in enumerate(works):
        events = []
        for step, ms in enumerate(steps, 1):
            at = step * 100_000
            events += [
                label(f"ProfilerStep#{step}", at, 100_000),
                op("aten::mm", at, ms * 1000 - 10),
            ]
            events += wait(at + ms * 1000, (100 - ms) * 1000)
        ranks.append(trace(events, distributedInfo={"rank": rank}).data)
    return Profile(merge(ranks))


@pytest.mark.parametrize("wait", WAITS)
def test_the_straggler_is_the_rank_that_waits_least(wait):
    table = job([[60] * 3, [99] * 3, [61] * 3], WAITS[wait]).ranks()
    assert by(table, "step_ns", "work_ns", "waiting_ns", "straggler", key="rank") == {
        0: (100e6, 60e6, 40e6, False),
        1: (100e6, 99e6, 1e6, True),
        2: (100e6, 61e6, 39e6, False),
    }
    assert "longer in aten::mm (+38.5 ms)" in table.notes[0]


def test_a_small_imbalance_is_no_straggler():
    assert not any(row["straggler"] for row in job([[90] * 3, [95] * 3]).ranks().rows)


def test_ranks_that_take_turns_at_being_late_are_no_stragglers():
    table = job([[99, 20, 20], [20, 99, 99]], WAITS["all_reduce"]).ranks()
    assert not any(row["straggler"] for row in table.rows)


@pytest.mark.parametrize("queued", [0, 1])
def test_without_collectives_or_their_kernels_waiting_is_not_known(queued):
    def wait(at, us):
        return [op("c10d::allreduce_", at, 9), label("nccl:all_reduce", at + 1, 5)] * queued

    table = job([[50], [90]], wait).ranks()
    assert by(table, "waiting_ns", "straggler", key="rank") == {0: (None, False), 1: (None, False)}


def test_ranks_survive_saving(tmp_path):
    merged = job([[60] * 3, [99] * 3])
    merged.save(tmp_path / "job.hotstep")
    assert hotstep.load(tmp_path / "job.hotstep").ranks().rows == merged.ranks().rows


@needs_corpus
def test_eight_real_ranks():
    table = hotstep.load(CORPUS / "traces" / "param_dlrm_8ranks").ranks()
    assert [row["rank"] for row in table.rows] == list(range(8))
    assert all(row["work_ns"] + row["waiting_ns"] == row["step_ns"] for row in table.rows)
