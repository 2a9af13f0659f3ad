import pytest

import hotstep
from hotstep.errors import HotstepError
from hotstep.model.run import Location, ThreadStack
from hotstep.views import view
from hotstep.views.analysis.cycles import find_cycles
from tests.trees import tree

PROGRAM = tree("""
    main app.py:1 self=1000
      cheap app.py:5 @2 self=1
      module Net @3
        wrapped torch/nn/modules/module.py:1 @3 self=2
          call torch/nn/modules/module.py:9 @2 self=2
            Net.forward app.py:10 @10 self=100 calls=2
              op aten::mm @11 self=3000 calls=2
              op aten::mm @12 self=4000 calls=2
      Net.forward app.py:10 @4 self=500
""")


def test_the_tree_has_every_node_with_the_slowest_branch_first():
    rows = view(PROGRAM, "tree").rows
    assert [(row["depth"], row["name"], row["total_ns"]) for row in rows] == [
        (0, "main", 8605),
        (1, "MainThread", 8605),
        (2, "main", 8605),
        (3, "Net", 7104),
        (4, "wrapped", 7104),
        (5, "call", 7102),
        (6, "Net.forward", 7100),
        (7, "aten::mm", 4000),
        (7, "aten::mm", 3000),
        (3, "Net.forward", 500),
        (3, "cheap", 1),
    ]
    assert [rows[7][key] for key in ("kind", "call_line", "device_ns")] == ["operator", 12, None]


def test_the_screen_prunes_and_collapses_and_says_so():
    screen = view(PROGRAM, "tree").screen
    assert [(row["_indent"], row["name"], row["total_ns"]) for row in screen.rows] == [
        (0, "main", 8605),
        (1, "[Net]", 7104),
        (2, "Net.forward", 7100),
        (3, "aten::mm", 7000),
        (1, "Net.forward", 500),
    ]
    assert "under 0.5%" in screen.notes[0] and "2 library frames" in screen.notes[0]


@pytest.mark.parametrize("name", ["Net.forward", "forward", "net.FOR", "app.py:10"])
def test_focus_gives_callers_and_callees(name):
    rows = view(PROGRAM, "tree", focus=name).rows
    assert [(row["relation"], row["name"], row["calls"], row["total_ns"]) for row in rows] == [
        ("caller", "call", 2, 7100),
        ("caller", "main", 1, 500),
        ("focus", "Net.forward", 3, 7600),
        ("callee", "aten::mm", 4, 7000),
    ]


def test_focus_on_nothing_is_an_error():
    with pytest.raises(HotstepError, match="nothing in the tree is named 'absent'"):
        view(PROGRAM, "tree", focus="absent")


@pytest.mark.parametrize(
    ("stack", "cycles", "once"),
    [
        ("abc", {}, "abc"),
        ("m" + "f" * 900, {"f": 900}, "mf"),
        ("mabababx", {"ab": 3}, "mabx"),
        ("mababxbaba", {"ab": 4}, "mabxba"),
        ("xaabxaaabxab", {"xab": 3, "a": 5}, "xab"),
    ],
)
def test_cycles(stack, cycles, once):
    found, left = find_cycles(stack.encode())
    assert {bytes(cycle).decode(): repeats for cycle, repeats in found} == cycles
    assert bytes(left).decode() == once


def test_the_deepest_stack_is_found_in_the_tree_outside_imports():
    profile = tree("""
        main a.py:1
          f a.py:2
            builtin map
              f a.py:2
          import torch
            x b.py:1
              y b.py:2
                z b.py:3
    """)
    assert view(profile, "stacks").beside == {
        "depth": 3,
        "distinct": 2,
        "frames": ["main", "f", "f"],
        "cycles": [{"functions": ["f"], "repeats": 2}],
    }


def descend(levels):
    return descend(levels - 1) if levels else hotstep.stack()


def test_stack_is_the_callers_without_hotsteps_frames():
    here, below = hotstep.stack(), descend(49)
    assert here.frames[-1] == "test_stack_is_the_callers_without_hotsteps_frames"
    assert below.frames == here.frames + ["descend"] * 50
    assert (below.depth, below.distinct) == (here.depth + 50, here.distinct + 1)
    assert (below.rows[0]["name"], below.rows[0]["count"]) == ("descend", 50)
    assert {"functions": ["descend"], "repeats": 50} in below.cycles


@pytest.mark.parametrize("name", ["summary", "stacks"])
def test_a_snapshot_shows_where_it_hangs(name):
    stuck = ThreadStack(
        "MainThread", [Location("wait", "app.py", 77), Location("main", "app.py", 3)]
    )
    profile = tree("main app.py:1 self=5", finished=False, thread_stacks=[stuck])
    table = hotstep.Profile(profile).view(name)
    assert "app.py:77" in str(table) and "snapshot" in str(table)
    assert table.threads[0]["frames"][0] == {"function": "wait", "file": "app.py", "line": 77}


def test_a_callee_that_is_also_further_out_has_its_time():
    profile = tree("""
        call torch/nn/modules/module.py:1 self=1
          Net.forward app.py:1 @2 self=2
            call torch/nn/modules/module.py:1 @2 self=4
              op aten::mm @2 self=8
    """)
    rows = view(profile, "tree", focus="Net.forward").rows
    assert [(row["relation"], row["total_ns"]) for row in rows] == [
        ("caller", 14),
        ("focus", 14),
        ("callee", 12),
    ]
