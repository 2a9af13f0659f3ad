import weakref
from dataclasses import replace

import numpy as np
import pytest

from hotstep.api.result import Profile
from hotstep.errors import HotstepError
from hotstep.model.invariants import check
from hotstep.model.merge import add_workers, join_windows, merge
from hotstep.model.run import Device
from hotstep.model.steps import PHASE_COLUMNS, Steps
from tests.formats.trace_making import by
from tests.trees import tree


def training(ns, extra="", **rest):
    phases = dict.fromkeys(PHASE_COLUMNS, np.zeros(2)) | {"forward_ns": np.full(2, ns)}
    profile = tree(
        f"""
        main train.py:1
          {extra}
          module Net @3
            module Net.a @3
              op aten::mm @11 self={ns} id=a shapes=[[2]]
            module Net.b @3
              op aten::mm @11 self=1 id=b
          backward MmBackward0 origin=a self={2 * ns}
          backward MmBackward0 origin=b self=5
        """,
        steps=Steps.of(wall_ns=np.full(2, ns), samples=np.full(2, 4), **phases),
        recorded_steps=2,
        samples=8,
        **rest,
    )
    samples = profile.nodes.self_ns[None].astype(np.float32)
    return replace(profile, step_samples=samples)


def modules(profile):
    check(profile)
    return by(Profile(profile).modules(), "calls", "forward_ns", "backward_ns", key="path")


def test_ranks_are_summed_whatever_the_order_of_their_nodes():
    first = training(10, rank=0, device=Device(1, 2, 3))
    second = training(30, "module Other @2", rank=1, device=Device(10, 20, 30))
    merged = merge([first, second])
    assert modules(merged) == {
        "Net": (2, 42, 90),
        "Net.a": (2, 40, 80),
        "Net.b": (2, 2, 10),
        "Other": (1, 0, 0),
    }
    assert (merged.run.steps, merged.run.samples, merged.run.rank) == (2, 16, None)
    assert (merged.steps.wall_ns.tolist(), merged.steps.samples.tolist()) == ([20, 20], [8, 8])
    assert merged.device == Device(11, 22, 33)
    assert merged.step_samples.tolist() == [merged.nodes.self_ns.tolist()]
    assert merged.shapes == ["[[2]]"]
    assert "2 ranks were summed" in merged.notes[0]


def test_repeats_are_averaged():
    merged = merge([training(10), training(30)])
    assert modules(merged)["Net.a"] == (1, 20, 40)
    assert (merged.run.samples, len(merged.step_samples)) == (8, 2)
    assert "repeats" in merged.notes[0]


def test_each_rank_is_the_average_of_its_own_repeats():
    merged = merge([training(10, rank=0), training(100, rank=1), training(30, rank=0)])
    assert modules(merged)["Net.a"] == (2, 120, 240)
    assert [rank.step_ns for rank in merged.ranks] == [20, 100]
    assert "1 to 2 repeats" in merged.notes[0]


def test_missing_and_unfinished_ranks_are_named():
    parts = [
        training(1, rank=0, world_size=6),
        training(1, rank=2, world_size=6, finished=False, notes=["Odd."]),
    ]
    notes = " ".join(merge(parts).notes)
    assert "no profile here: 1, 3 to 5." in notes
    assert "Rank 2 had not" in notes
    assert "Rank 2: Odd." in notes


def test_what_one_rank_did_not_measure_is_not_summed():
    merged = merge([training(1, "kernel k device=5", rank=0), training(1, rank=1)])
    assert np.isnan(merged.nodes.device_ns).all()
    assert any("Device time is left out" in note for note in merged.notes)


def test_profiles_are_let_go_as_they_are_merged():
    alive = weakref.WeakSet()

    def ranks():
        for rank in range(20):
            assert len(alive) <= 3
            alive.add(profile := training(1, rank=rank))
            yield profile

    assert len(merge(ranks()).ranks) == 20


def test_a_table_and_a_tree_do_not_merge():
    with pytest.raises(HotstepError, match="open them apart"):
        merge([training(1), tree("f a.py:1 self=1", flat=True)])


def test_workers_are_further_roots():
    parent, worker = training(10, wall_ns=50), tree("op aten::mm self=7 flops=3")
    joined = add_workers(parent, [("loader", worker), ("loader", worker)])
    check(joined)
    assert sorted(row["self_ns"] for row in Profile(joined).ops(filter="aten::mm").rows) == [11, 14]
    assert joined.run == parent.run
    assert np.isnan(joined.nodes.flops).all()
    assert joined.step_samples.sum() == parent.step_samples.sum()


def test_windows_are_summed_and_their_steps_follow_on():
    joined = training(10)
    for _ in range(70):
        joined = join_windows([joined, training(20)])
    assert modules(joined)["Net.a"] == (71, 1410, 2820)
    assert joined.steps.index.tolist() == list(range(142))
    assert (joined.run.steps, joined.run.samples, len(joined.step_samples)) == (142, 568, 64)
