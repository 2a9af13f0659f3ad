import json
import subprocess
import sys

import pytest

import hotstep
from hotstep.cli import main
from hotstep.render import FORMATS
from hotstep.views import VIEWS, available
from hotstep.views.analysis.attribution import Attribution
from tests.shared_files import CORPUS, needs_corpus
from tests.trees import tree

PROFILE = tree(
    """
    main app.py:1 self=1
      module Net @2
        op aten::mm @2 self=20 overhead=5 shapes=[[2,3]] id=mm
      backward MmBackward0 @3 origin=mm self=40
    """,
    wall_ns=61,
)


@pytest.fixture
def saved(tmp_path):
    hotstep.Profile(PROFILE).save(tmp_path / "app.hotstep")
    return str(tmp_path / "app.hotstep")


@pytest.mark.parametrize("profile", [PROFILE, tree("")], ids=["small", "empty"])
@pytest.mark.parametrize("name", VIEWS)
def test_every_view_of_a_recording_prints_in_every_format(profile, name, tmp_path, capsys):
    path = tmp_path / "app.hotstep"
    hotstep.Profile(profile).save(path)
    printed = {}
    for format in FORMATS:
        assert main(["show", str(path), "--by", name, "--format", format]) == 0
        printed[format] = capsys.readouterr().out
    table = getattr(hotstep.load(path), name)()
    assert json.loads(printed["json"])["rows"] == table.rows
    assert len(printed["csv"].splitlines()) == len(table.rows) + 1
    assert printed["table"].rstrip("\n") == str(table) != ""
    assert printed["markdown"] == table.to_markdown()


def test_flags_reach_the_view_and_imply_it(saved, capsys):
    flags = ["--stack", "1", "--shapes", "--raw", "--filter", "aten", "--format", "json"]
    assert main(["show", saved, *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    (row,) = printed["rows"]
    assert (printed["view"], printed["run"]["wall_ns"]) == ("ops", 61)
    assert (row["self_ns"], row["shapes"]) == (25, [[2, 3]])
    assert row["stack"] == [{"file": "app.py", "line": 2, "function": "main"}]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--by", "layers"], "no view 'layers'; choose one of summary"),
        (["--by", "ops", "--sort", "speed"], "no column 'speed'"),
        (["--limit", "-1"], "not a whole number"),
        (["--format", "xml"], "invalid choice"),
        (["--focus", "absent"], "named 'absent'"),
    ],
)
def test_a_bad_request_is_one_line(saved, flags, words, capsys):
    assert main(["show", saved, *flags]) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1) and words in error


def test_tables_and_profiles_display_themselves(saved):
    profile = hotstep.load(saved)
    assert "aten::mm</td>" in profile._repr_html_()
    assert f"hotstep show {saved} --by causes" in str(profile)
    assert profile.ops().to_pandas()["self_ns"].tolist() == [40, 20]


def test_show_in_a_pipe_loads_nothing_slow(saved):
    script = (
        "import sys; from hotstep.cli import main; main(['show', sys.argv[1]]);"
        "sys.exit(', '.join({'torch', 'rich', 'pandas'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@needs_corpus
@pytest.mark.parametrize(
    "name",
    [
        "function_tables/qucumber_after.txt",
        "operator_tables/2020_source_locations.txt",
        "operator_tables/notebook_cuda_truncated_kernels.txt",
        "stacks/returnn_deep_stack.txt",
        "stacks/pyspy_threads.speedscope.json",
        "stacks/pyspy_raw_flameshow.folded.gz",
        "stacks/traceback_py312_carets.txt",
    ],
)
def test_real_profiles_fit_the_screen_in_every_view_that_they_offer(name, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    data = hotstep.load(CORPUS / name).data
    for view in available(Attribution(data)):
        table = hotstep.Profile(data).view(view)
        assert table.rows or view == "summary"
        assert max(map(len, str(table).splitlines())) <= 80


def test_stack_under_run_begins_at_the_script(tmp_path):
    (tmp_path / "app.py").write_text("import hotstep\nprint(hotstep.stack().frames)\n")
    command = [sys.executable, "-m", "hotstep", "run", "app.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "['<module>']\n"
