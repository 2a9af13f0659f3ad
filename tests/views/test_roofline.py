import json

import numpy as np
import pytest

import hotstep
from hotstep.errors import HotstepError
from hotstep.formats import hotstep_file
from hotstep.model.merge import merge
from hotstep.model.peaks import OVERRIDE, gpu_peaks
from hotstep.model.pruning import without
from hotstep.model.run import Peaks
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.grouping import by_line, by_operator
from hotstep.views.analysis.roofline import Roofline
from tests.shared_files import CORPUS, needs_corpus
from tests.trees import tree

CPU = Peaks("a CPU", {"float32": 100e9, "bfloat16": 400e9}, {0: 10e9}, {"float32": 200e9})
SQUARE = "float32[100,100]"
MODEL = f"""
    main train.py:1
      op aten::linear @2 self=1000 calls=2 inputs="{SQUARE} {SQUARE}"
        op aten::addmm self=59000 calls=2 inputs="float32[100] {SQUARE} {SQUARE}/[1,100]"
          op aten::copy_ self=20000 calls=2 inputs="{SQUARE} {SQUARE}/[0,1]"
      op aten::relu_ @3 self=16000 inputs="{SQUARE}"
      op aten::add @4 self=2000 inputs="float32[2] float32[2]"
      op mine::secret @5 self=90000 inputs="{SQUARE}"
"""


def figures(grouping, rows, key):
    columns = rows.dtype, rows.bytes, rows.bound, rows.percent_of_peak.round(1)
    return {
        label[key]: tuple(None if value != value else value for value in values)
        for label, *values in zip(grouping.labels, *columns, strict=True)
    }


def test_a_line_counts_the_outermost_operators_that_work():
    roof = Roofline(Attribution(tree(MODEL, cpu_peaks=CPU)))
    lines = by_line(roof.attribution)
    assert figures(lines, roof.rows(lines), "line") == {
        2: ("float32", 2 * 120_400, "compute", 50.0),
        3: ("float32", 80_000, "memory", 50.0),
        4: ("float32", 24, "overhead", 0.1),
        5: (None, None, None, None),
    }


def test_an_operator_has_the_figures_of_what_it_calls_or_carries_out():
    given = "float32[1,8,66,66] float32[8,8,3,3] x [1] [0] [1] False [0] 1"
    drawn = f"""
        op aten::conv2d self=0
          op aten::convolution self=0 inputs="{given}"
            op aten::mkldnn_convolution self=47186 inputs="float32[1,8,66,66]"
              op aten::empty self=0
    """
    roof = Roofline(
        Attribution(
            tree(drawn, cpu_peaks=Peaks("", {"float32": 1e11}, {0: 1e12}, {"float32": 2e11}))
        )
    )
    operators = by_operator(roof.attribution)
    found = figures(operators, roof.operators(operators), "name")
    moved = 4 * 8 * (66 * 66 + 8 * 9 + 64 * 64)
    for name in ("conv2d", "convolution", "mkldnn_convolution"):
        assert found[f"aten::{name}"] == ("float32", moved, "compute", 50.0)
    assert found["aten::empty"] == (None, None, None, None)


def test_shapes_that_vary_fold_into_a_range_and_growth_is_seen():
    calls = ";".join(f"float32[1,{length},384] float32[384]" for length in range(1, 9))
    profile = tree(f'op aten::mul calls=16 inputs="{calls};bfloat16[3] bfloat16[3]"')
    signature = Roofline(Attribution(profile)).signature(len(profile.nodes) - 1)
    assert str(signature) == "float32[1, 1…8, 384], float32[384]"
    assert [operand.grows for operand in signature.operands] == [1, -1]
    assert profile.signatures.calls.sum() == pytest.approx(16)


@pytest.mark.parametrize(
    ("strides", "layout"),
    [
        ([60, 20, 5, 1], "contiguous"),
        ([60, 1, 15, 3], "channels_last"),
        ([60, 20, 1, 4], "permuted"),
        ([0, 20, 5, 1], "broadcast"),
        ([120, 40, 10, 1], "sliced"),
    ],
)
def test_layouts(strides, layout):
    text = json.dumps(strides, separators=(",", ":"))
    profile = tree(f'op aten::relu inputs="float32[2,3,4,5]/{text}"')
    assert profile.signatures.table[0].operands[0].layout == layout


def test_signatures_and_peaks_outlast_saving_merging_and_pruning(tmp_path):
    profile = tree(MODEL, cpu_peaks=CPU)
    hotstep_file.write(profile, tmp_path / "saved.hotstep")
    merged = merge([hotstep.load(tmp_path / "saved.hotstep").data, profile])
    assert merged.run.cpu_peaks == CPU
    assert merged.signatures.table == profile.signatures.table
    assert np.array_equal(merged.signatures.calls, profile.signatures.calls)
    pruned = without(merged, merged.nodes.line == 2)
    names = [pruned.frame_of(node).name for node in pruned.signatures.node]
    assert names == ["aten::relu_", "aten::add", "mine::secret"]


def test_gpus_are_found_by_name_and_can_be_overridden(monkeypatch):
    assert gpu_peaks("NVIDIA A100-SXM4-80GB").bandwidth == {0: 2039e9}
    assert gpu_peaks("NVIDIA A10").products["bfloat16"] == 125e12
    for unknown in ("AMD Radeon Graphics", "NVIDIA RTX A1000", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"):
        assert gpu_peaks(unknown) is None
    monkeypatch.setenv(OVERRIDE, "bfloat16=1e14, bandwidth=2e12")
    assert gpu_peaks("mine") == Peaks("mine", {"bfloat16": 1e14}, {0: 2e12})
    monkeypatch.setenv(OVERRIDE, "bfloat16=fast")
    with pytest.raises(HotstepError, match="bfloat16=fast"):
        gpu_peaks("mine")


def test_every_view_of_operators_has_the_columns():
    drawn = f"""
        main train.py:1
          module Net @2
            module Net.first @2 class=Linear
              op aten::mm self=40000 inputs="{SQUARE} {SQUARE}"
            op aten::relu_ self=40000 inputs="{SQUARE}"
    """
    profile = hotstep.Profile(tree(drawn, cpu_peaks=CPU))

    def shown(rows, key, value):
        (row,) = [row for row in rows if row[key] == value]
        return row["dtype"], row["bytes"], row["bound"], row["percent_of_peak"]

    product, both = ("float32", 120_000, "compute", 50), ("float32", 200_000, "compute", 35)
    assert shown(profile.ops().rows, "name", "aten::mm") == product
    assert shown(profile.classes().rows, "class", "Linear") == product
    assert shown(profile.modules().rows, "path", "Net") == both
    assert shown(profile.lines().rows, "line", 2) == both
    unknown = hotstep.Profile(tree("op aten::mm self=5"))
    assert shown(unknown.ops().rows, "name", "aten::mm") == (None,) * 4


def test_only_many_shapes_of_one_operator_fold():
    lengths = [f'op aten::bmm shapes="[[6, {n}, 64], [6, 64, {n}]]"' for n in range(1, 129)]
    layers = [f'op aten::bmm shapes="[[1, {n}, 3], [1, 3, 5]]"' for n in (16, 32, 64)]
    table = hotstep.Profile(tree("\n".join([*lengths, *layers]))).ops(shapes=True)
    assert sorted(row["calls"] for row in table.rows) == [1, 1, 1, 128]
    assert "[[6, 1…128, 64], [6, 64, 1…128]]" in str(table)


@needs_corpus
@pytest.mark.parametrize("trace", ["h100_timesformer", "tracelens_h100_bert_stacks_memory"])
def test_products_have_the_bytes_and_flops_that_tracelens_publishes(trace):
    name, cases = f"{trace}.json.gz", CORPUS.parent / "cases" / "traces"
    published = json.loads((cases / "published_products.json").read_text())[name]
    path = cases / name if (cases / name).exists() else CORPUS / "traces" / name
    rows = hotstep.load(path).ops(shapes=True).rows
    for product in published:
        (row,) = [
            r for r in rows if (r["name"], r["shapes"]) == (product["name"], product["shapes"])
        ]
        calls, shapes = product["calls"], product["shapes"]
        biases = shapes[1][0] * shapes[2][1] if product["name"] == "aten::addmm" else 0
        assert row["bytes"] == product["bytes_a_call"] * calls
        assert row["flops"] == (product["flops_a_call"] - biases) * calls
        assert 0 < row["percent_of_peak"] < 100


def test_a_depthwise_convolution_does_as_much_for_each_gradient_as_forward():
    image, weight = "float32[2,16,8,8]", "float32[16,1,3,3]"
    rest = "x [1] [1] [1] False [0] 16"
    drawn = f"""
        op aten::convolution inputs="{image} {weight} {rest}"
        op aten::convolution_backward inputs="{image} {image} {weight} {rest} [True,True,False]"
    """
    forward, backward = Roofline(Attribution(tree(drawn))).flops[-2:]
    assert backward == pytest.approx(2 * forward) == 2 * 2 * (2 * 16 * 8 * 8) * 9
