"""Other people's tables and stacks, through the command line."""

import json

import pytest

from hotstep import cli
from tests.shared_files import CORPUS, needs_corpus

pytestmark = needs_corpus


@pytest.fixture
def show(capsys):
    def show(path, view, *flags):
        assert cli.main(["show", f"{CORPUS}/{path}", "--by", view, "--format", "json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    return show


def total(table, column):
    return sum(row[column] for row in table["rows"])


@pytest.mark.parametrize("folder", ["function_tables", "operator_tables", "stacks"])
def test_every_file_opens_with_no_line_skipped(show, folder):
    names = [path.name for path in (CORPUS / folder).iterdir()]
    assert names
    for name in names:
        assert "Skipped" not in str(show(f"{folder}/{name}", "summary")["notes"]), name


def test_a_prun_table_whose_spacing_was_lost(show):
    table = show("function_tables/qucumber_after.txt", "functions")
    assert (total(table, "calls"), table["run"]["wall_ns"]) == (81_509_932, 1_771_467_000_000)
    assert (table["rows"][0]["name"], table["rows"][0]["self_ns"]) == ("scalar_mult", 468_245e6)


def test_source_locations(show):
    row = show("operator_tables/2020_source_locations.txt", "ops", "--stack", "5")["rows"][0]
    assert (row["name"], row["self_ns"]) == ("aten::mkldnn_convolution", 33_268_000)
    assert [frame["line"] for frame in row["stack"]] == [416, 419, 727, 72, 727]


@pytest.mark.parametrize(("number", "device_us"), [(1, 5450), (2, 3355), (3, 3356)])
def test_three_tables_in_comments(show, number, device_us):
    table = show(f"operator_tables/three_squares_in_comments.txt#{number}", "ops")
    assert total(table, "device_self_ns") == device_us * 1000
    assert table["run"]["title"].endswith(("torch.square", "a * a", "a ** 2")[number - 1])


def test_a_deep_stack(show):
    table = show("stacks/returnn_deep_stack.txt", "stacks")
    assert (table["depth"], table["distinct"]) == (125, 18)
    assert [row["count"] for row in table["rows"][:5]] == [30, 30, 12, 11, 6]


@pytest.mark.parametrize(
    ("name", "depth", "outermost"),
    [
        ("pyspy_dump_deepspeed.txt", 7, "<module>"),
        ("pyspy_raw_flameshow.folded.gz", 110, "<module>"),
        ("traceback_py312_carets.txt", 5, "<module>"),
        ("torch_export_stacks_resnet.folded.gz", 7, "forward"),
        ("speedscope_fixture_utf16le.folded", 3, "a"),
    ],
)
def test_depth_and_direction(show, name, depth, outermost):
    table = show(f"stacks/{name}", "stacks")
    assert (table["depth"], table["frames"][0]) == (depth, outermost)


def test_a_speedscope_files_threads_add_up(show):
    path = "stacks/pyspy_threads.speedscope.json"
    seconds = sum(each["endValue"] for each in json.loads((CORPUS / path).read_text())["profiles"])
    assert total(show(path, "functions"), "self_ns") == pytest.approx(seconds * 1e9)
