import csv
import io
import json
import re

import pytest
from rich.cells import cell_len

from hotstep import render
from hotstep.model import units
from hotstep.model.table import Column, Table
from hotstep.render import as_html
from hotstep.render.shortening import shorten, shorten_together

HOSTILE = "=SUM(1)\x1b[31m\n<b>|*x*[red]"
COLUMNS = [Column("name"), Column("self_ns", "ns", "self"), Column("device_ns", "ns")]
TABLE = Table(
    "ops",
    COLUMNS,
    [
        {"name": HOSTILE, "self_ns": 1_234_567, "device_ns": None},
        {"name": "max_pool", "self_ns": None, "device_ns": None},
    ],
    notes=[HOSTILE],
    run={"wall_ns": 5},
    beside={"rate": float("nan")},
)


@pytest.fixture(autouse=True)
def plain_width(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.mark.parametrize(
    ("ns", "text"),
    [
        (0, "0"),
        (999, "999 ns"),
        (1000, "1.00 µs"),
        (999_600, "1.00 ms"),
        (33_268_000, "33.3 ms"),
        (-5_000_000, "-5.00 ms"),
        (1_771_467_000_000, "1,771 s"),
    ],
)
def test_durations(ns, text):
    assert units.duration(ns) == text


def test_the_terminal_drops_empty_columns_and_spells_out_control_characters():
    assert render.render(TABLE).splitlines() == [
        "name                              self",
        r"=SUM(1)\x1b[31m\n<b>|*x*[red]  1.23 ms",
        "max_pool                             -",
        "",
        r"=SUM(1)\x1b[31m\n<b>|*x*[red]",
    ]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_real_terminal_gets_styles_but_none_from_names(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    render.write(TABLE, stream := Terminal())
    assert "\x1b[1m" in stream.getvalue()
    assert "\x1b[31m" not in stream.getvalue() and "[red]" in stream.getvalue()


def test_an_ascii_stream_gets_ascii():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    render.write(Table("ops", COLUMNS, [{"name": "é", "self_ns": 1500}]), stream)
    assert stream.buffer.getvalue().splitlines()[1].split() == [rb"\xe9", b"1.50", b"us"]


@pytest.mark.parametrize("letter", ["x", "層"])
def test_wide_tables_fit_and_name_the_columns_that_they_drop(letter):
    numbers = [Column(f"time{index}_ns", "ns") for index in range(9)]
    row = {column.key: 123_456 for column in numbers}
    row |= {"name": letter * 5000, "file": f"/{letter * 90}/model.py"}
    columns = [Column("name"), Column("file", "path"), *numbers]
    text = render.render(Table("ops", columns, [row], [letter * 200], sorted_by="time8_ns"))
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "model.py" in text
    assert "time8_ns" in text.splitlines()[0] and "time7_ns" not in text.splitlines()[0]
    assert "time7_ns" in text.partition("No room for")[2]


def test_json_keeps_names_and_has_no_nan():
    assert json.loads(render.render(TABLE, "json")) == {
        "view": "ops",
        "rows": TABLE.rows,
        "rate": None,
        "notes": [HOSTILE],
        "run": {"wall_ns": 5},
    }


def test_csv_has_no_formulas():
    assert list(csv.reader(io.StringIO(render.render(TABLE, "csv")))) == [
        ["name", "self_ns", "device_ns"],
        [r"'=SUM(1)\x1b[31m\n<b>|*x*[red]", "1234567", ""],
        ["max_pool", "", ""],
    ]


def test_markdown_shows_names_as_they_are():
    from markdown_it import MarkdownIt  # rich needs it

    page = MarkdownIt().enable("table").render(render.render(TABLE, "markdown"))
    assert page.count(r"=SUM(1)\x1b[31m\n&lt;b&gt;|*x*[red]") == 2
    assert page.count("<td") == 4 and ">max_pool<" in page


def test_html_escapes_names():
    page = as_html.render(TABLE)
    assert "<b>" not in page and page.count("&lt;b&gt;") == 2 and "1.23 ms" in page


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("<method 'run_backward' of 'torch._C._EngineBase' objects>", "<_EngineBase.run_backward>"),
        ("autograd::engine::evaluate_function: AddmmBackward0", "…: AddmmBackward0"),
        ("void at::native::batch_norm_kernel<float, 512>(int)", "…batch_norm_kernel<float…"),
        ("aten::_native_batch_norm_legit", "…_native_batch_norm_legit"),
    ],
)
def test_a_long_name_keeps_what_tells_it_apart(name, short):
    assert shorten(name, 28) == short


CUTLASS = "void cutlass::Kernel2<cutlass_80_wmma_tensorop_bf16_s161616gemm_bf16_16x16_{}>(Params)"
ATTENTION = "aten::_scaled_dot_product_flash_attention_for_cpu"


@pytest.mark.parametrize("width", [20, 24, 32])
@pytest.mark.parametrize(
    ("unit", "wanted"),
    [
        ("text", {ATTENTION: "scaled|product|attention", f"{ATTENTION}_backward": "backward"}),
        (
            "text",
            {CUTLASS.format(f"{x}_align8"): x[-2:] for x in ("64x1_tn", "64x1_nn", "64x1_nt")},
        ),
        ("path", {f"T5.{x}.block.0.layer.0.SelfAttention.q": x for x in ("encoder", "decoder")}),
    ],
)
def test_names_that_share_most_words_keep_the_others(unit, wanted, width):
    short = shorten_together(list(wanted), [width] * len(wanted), unit)
    assert len(set(short)) == len(wanted) and max(map(len, short)) <= width
    assert all(re.search(word, name) for word, name in zip(wanted.values(), short, strict=True))
