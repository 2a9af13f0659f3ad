"""Every kind of profile makes a page whose every tab opens."""

import cProfile
from dataclasses import replace
from importlib.resources import files

import pytest

from hotstep.cli import main
from hotstep.formats import hotstep_file
from hotstep.model.table import Column
from hotstep.render.cells import cell
from tests.report.browser import open_tab
from tests.report.profiles import training
from tests.shared_files import CORPUS, needs_corpus

_EACH_TAB = """() => Object.fromEntries([...document.querySelectorAll("nav a")].map((tab) => {
    document.querySelector(`nav [data-route=${tab.dataset.route}]`).click();
    document.querySelector("main a[aria-expanded]")?.click();
    return [tab.textContent, document.querySelector("main").innerText];
}))"""


@pytest.fixture
def tabs(visit, tmp_path):
    def of(*arguments):
        assert main(["report", *map(str, arguments), "-o", str(tmp_path / "out.html")]) == 0
        texts = visit(tmp_path / "out.html").evaluate(_EACH_TAB)
        for text in texts.values():
            assert text.strip()
            assert not {"NaN", "undefined", "null"} & set(text.split())
        return texts

    return of


def test_a_bare_stack_says_why_the_rest_is_missing(tabs, tmp_path):
    frames = '  File "walk.py", line 2, in walk\n    walk()\n' * 3
    (tmp_path / "crash.txt").write_text(f"Traceback (most recent call last):\n{frames}KeyError\n")
    texts = tabs(tmp_path / "crash.txt")
    assert "The deepest stack has 3 frames" in texts["Stacks"]
    assert "has no times" in texts["Flame graph"]
    assert "names no nn.Module" in texts["Modules"]


def test_a_cprofile_dump_has_functions_and_no_flame_graph(tabs, tmp_path):
    cProfile.run("sorted(range(9), key=lambda n: -n)", str(tmp_path / "sort.prof"))
    texts = tabs(tmp_path / "sort.prof")
    assert "<lambda>" in texts["Functions"]
    assert "not whole stacks" in texts["Flame graph"]


def test_folded_stacks_are_drawn_by_samples(tabs, tmp_path):
    (tmp_path / "a.folded").write_text("main;load 30\nmain;train 70\n")
    assert "total 100 (100.0%)" in tabs(tmp_path / "a.folded")["Flame graph"]


def test_folded_stacks_are_compared_by_samples(visit, tmp_path):
    before, after, page = (str(tmp_path / name) for name in ("a.folded", "b.folded", "out.html"))
    (tmp_path / "a.folded").write_text("main;load 30\nmain;train 70\n")
    (tmp_path / "b.folded").write_text("main;load 30\nmain;train 95\n")
    assert main(["report", after, "--against", before, "-o", page]) == 0
    page = visit(tmp_path / "out.html", "functions")
    assert page.locator("[data-tone=up] .column-change_samples").all_inner_texts() == ["+25"]
    open_tab(page, "Flame graph")
    page.locator("g[name=train]").click()
    assert "own change +25" in page.locator(".details").inner_text()


def test_a_folder_of_ranks_has_their_chart(visit, tmp_path):
    (tmp_path / "job").mkdir()
    for rank in range(2):
        profile = replace(training(), run=replace(training().run, rank=rank, world_size=2))
        hotstep_file.write(profile, tmp_path / "job" / f"rank{rank}.hotstep")
    assert main(["report", str(tmp_path / "job"), "-o", str(tmp_path / "job.html")]) == 0
    page = visit(tmp_path / "job.html")
    open_tab(page, "Ranks")
    assert page.locator("td.column-rank").all_inner_texts() == ["0", "1"]
    labels = "libraries.Chart.getChart(document.querySelector('canvas')).data.labels"
    assert page.evaluate(labels) == ["0", "1"]


@needs_corpus
@pytest.mark.parametrize(
    ("path", "tab", "text"),
    [
        ("traces/tracelens_mi300_resnet18_train_stacks.json.gz", "Modules", "Conv2d"),
        ("traces/tracelens_mi210_gpu_only.json.gz", "Flame graph", "total"),
        (
            "operator_tables/2020_left_aligned_input_shapes.txt",
            "Operators",
            "name and input shapes",
        ),
        ("traces/hta_a100_alexnet_cuda_sync.json.gz", "Timeline", "device"),
        ("stacks/pyspy_dump_deepspeed.txt", "Stacks", "Where each thread was"),
    ],
)
def test_real_profiles(tabs, path, tab, text):
    assert text in tabs(CORPUS / path)[tab]


@needs_corpus
def test_two_pasted_tables_are_compared(tabs):
    before, after = (
        CORPUS / f"function_tables/qucumber_{name}.txt" for name in ("before", "after")
    )
    assert "run went from" in tabs(after, "--against", before)["Changes"]


def test_the_script_prints_numbers_as_the_terminal_does(browser):
    script = (files("hotstep.render.report") / "page" / "units.js").read_text(encoding="utf-8")
    values = [0, 1, 0.25, 0.0123, 2.5, 999, 1005, 1125, 1375, 12_250, 100_500, 999_499, 999_500]
    values += [7**power for power in range(3, 18)] + [-1500, -2_345_678]
    page = browser.new_page()
    for unit in ("number", "count", "ns", "bytes", "flops", "flops_per_s", "percent", "ratio"):
        tried = [v for v in values if unit not in ("percent", "ratio") or abs(v) < 999]
        printed = page.evaluate(f"values => {{ {script}; return values.map(UNITS.{unit}) }}", tried)
        assert printed == [cell(value, Column("", unit)) for value in tried]
    page.close()
