"""What the page is given to draw."""

import numpy as np
import pytest

from hotstep import views
from hotstep.model.page import MORE, OWNER
from hotstep.model.steps import Steps
from hotstep.model.table import INDENT, Column, Table
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.loop import Loop
from hotstep.views.page import page
from hotstep.views.page.charts import steps_chart
from hotstep.views.page.trimming import trimmed
from hotstep.views.tree import flame
from tests.report.profiles import large, on_a_device
from tests.trees import tree


def frames(profile, brief=False, width=0):
    graph = flame.flame(Attribution(profile), brief=brief)
    names = ["all", *(profile.frame_of(node).name for node in graph.node[1:])]
    measured = graph.widths[width]
    return list(zip(names, measured.own.tolist(), measured.total.tolist(), strict=True))


def test_a_flame_graph_merges_lines_and_gives_hidden_frames_to_their_callers():
    profile = tree("""
        main a.py:1 self=1
          softmax torch/nn/functional.py:5 @2 self=2
            _check torch/nn/functional.py:9 @6 self=4
              op aten::exp self=8
          softmax torch/nn/functional.py:5 @3 self=16
            op aten::exp self=32
    """)
    brief = [("all", 0, 63), ("main", 1, 63), ("softmax", 22, 62), ("aten::exp", 40, 40)]
    assert frames(profile, brief=True) == brief
    assert frames(profile)[2:4] == [("softmax", 18, 62), ("_check", 4, 12)]


def test_a_flame_graph_of_a_step_leaves_out_warm_up():
    profile = tree("main a.py:1 self=100 steady=30 steady_calls=0", steady_steps=3)
    assert frames(profile)[1] == ("main", 10, 10)
    assert frames(profile, width=1)[1] == ("main", 100, 100)


def test_pruning_keeps_the_widest_frames_and_every_total(monkeypatch):
    profile = large(2000)
    whole = sorted((total for _, _, total in frames(profile)), reverse=True)
    monkeypatch.setattr(flame, "MOST_FRAMES", 100)
    assert sorted((total for _, _, total in frames(profile)), reverse=True) == whole[:100]
    assert whole[0] == profile.nodes.self_ns.sum()


def test_a_very_deep_stack_is_cut_and_says_so():
    profile = tree("\n".join(f"{' ' * n}f{n} a.py:{n + 1} self=1" for n in range(320)))
    graph = flame.flame(Attribution(profile), brief=False)
    assert graph.notes == ["Pruned: 20 frames deeper than 300 levels."]
    assert graph.widths[0].total[-1] == 21


def parts(scope, title, route):
    tables = [each.table for each in scope.parts if each.table.title == title]
    return [row for table in tables for row in table.rows if row[OWNER] == route]


@pytest.mark.parametrize(("view", "key"), [("modules", "path"), ("classes", "class")])
@pytest.mark.parametrize("per_step", [True, False])
def test_parts_add_up_to_their_row(view, key, per_step):
    profile = on_a_device()
    scope = page(profile).scopes[not per_step]
    for row in views.view(profile, view, per_step=per_step).rows:
        route = f"{view}/{row[key]}"
        for way, title in ("forward", "Its operators"), ("backward", "Its operators in backward"):
            lines, operators = parts(scope, "Its lines", route), parts(scope, title, route)
            on_host, on_device = row[f"{way}_ns"], row[f"device_{way}_ns"]
            assert sum(line[f"{way}_ns"] for line in lines) == on_host > 0
            assert sum(operator["self_ns"] for operator in operators) == on_host
            assert sum(line[f"device_{way}_ns"] for line in lines) == on_device > 0
            assert sum(operator["device_ns"] for operator in operators) == on_device


def test_a_line_lists_its_slowest_operators_and_counts_the_rest():
    profile = tree("main a.py:1\n" + "".join(f" op op{n} @2 self={n}\n" for n in range(1, 14)))
    rows = parts(page(profile).scopes[0], "Its operators", "source/a.py:2")
    assert [row["self_ns"] for row in rows] == list(range(13, 3, -1))
    assert rows[0][MORE] == 3


def test_a_trimmed_table_keeps_each_columns_leaders_and_their_parents():
    rows = [{"ns": 100 - n, "calls": 0} for n in range(50)]
    rows += [{"ns": 1, "calls": 0}, {"ns": 1, "calls": 999, INDENT: 1}]
    table = trimmed(Table("tree", [Column("ns", "ns"), Column("calls", "count")], rows), most=5)
    assert table.rows == [*rows[:3], *rows[-2:]]
    assert table.notes[0].startswith("Pruned: 47 of 52 rows")


def test_a_long_runs_bars_are_means_and_keep_unrecorded_time():
    wall = np.tile([10.0, 30.0], 200)
    phases = dict.fromkeys(("data_ns", "backward_ns", "optimizer_ns", "other_ns"), wall * 0)
    phases = {
        k: np.where(wall == 10, v, np.nan) for k, v in (phases | {"forward_ns": wall}).items()
    }
    profile = tree("main a.py:1 self=1", steps=Steps.of(wall_ns=wall, **phases))
    chart = steps_chart(Loop(Attribution(profile)))
    assert chart.series == {"forward": [5] * 200, "not recorded": [15] * 200}
    assert chart.labels[1] == "2 to 3"
