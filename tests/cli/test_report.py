import re

import pytest

from hotstep.cli import main
from hotstep.formats import hotstep_file
from tests.report.profiles import training


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hotstep_file.write(training(), "train.hotstep")
    hotstep_file.write(training(), "old.hotstep")
    (tmp_path / "stacks.folded").write_text("main;load 30\n")


def test_the_page_is_one_file_with_its_libraries_licences(tmp_path):
    assert main(["report", "train.hotstep", "-o", "train.html"]) == 0
    page = (tmp_path / "train.html").read_text(encoding="utf-8")
    assert re.findall(r'<\w+ [^>]*?(?:src|href)="([^"]*)"', page) == ["data:,"]
    assert re.search(r"chart\.js \d+\.\d+\.\d+ \(MIT\)", page)
    assert re.search(r"d3-flame-graph \d+\.\d+\.\d+ \(Apache-2\.0\)", page)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train.hotstep", "-o/--output"),
        ("absent.hotstep -o out.html", "absent.hotstep"),
        ("train.hotstep -o nowhere/out.html", "create its folder"),
        ("train.hotstep -o train.hotstep", "would replace the profile"),
        ("train.hotstep --against old.hotstep -o old.hotstep", "would replace the profile"),
        ("train.hotstep --against stacks.folded -o out.html", "no view in common: stacks.folded"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(arguments, cause, tmp_path, capsys):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["report", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
