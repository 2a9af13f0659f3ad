"""`hotstep diff` on real profiles."""

import json
import runpy

import pytest

import hotstep
from hotstep.cli import main
from tests.formats.samples import LIGHTNING_REPORT, LINE_REPORT
from tests.shared_files import CORPUS, EXAMPLES, needs_corpus

QUCUMBER = [
    str(CORPUS / "function_tables" / f"qucumber_{when}.txt") for when in ("before", "after")
]


def seconds(row):
    return tuple(row[key] and round(row[key] / 1e9, 3) for key in ("before_ns", "after_ns"))


@needs_corpus
def test_qucumbers_refactoring(capsys):
    assert main(["diff", *QUCUMBER, "--format", "json"]) == 0
    output = json.loads(capsys.readouterr().out)
    rows = output["rows"]
    assert (rows[0]["name"], rows[0]["verdict"]) == ("rotated_gradient", "added")
    assert seconds(rows[0]) == (None, 382.351)
    (multiply,) = [row for row in rows if row["name"] == "scalar_mult"]
    assert seconds(multiply) == (509.729, 468.245)
    assert (multiply["moved_from"], multiply["verdict"]) == ("cplx.py:70", "unknown")
    fits = [row for row in rows if row["name"] == "fit"]
    assert [(row["file"], row["line"], seconds(row), row["moved_from"]) for row in fits] == [
        ("wavefunction.py", 409, (62.237, 53.676), "quantum_reconstruction.py:96"),
        ("complex_wavefunction.py", 238, (None, 0.012), None),
    ]
    assert fits[1]["verdict"] == "added"
    assert seconds(output["overall"]) == (1534.099, 1771.467)
    sizes = [abs(row["change_ns"]) for row in rows]
    assert sizes == sorted(sizes, reverse=True)
    assert sum(row["change_ns"] for row in rows) == pytest.approx(237.368e9, rel=1e-3)


@needs_corpus
def test_markdown_is_short_enough_for_a_pull_request_and_no_noise_is_no_failure(capsys):
    assert main(["diff", *QUCUMBER, "--format", "markdown", "--fail-above", "1"]) == 0
    output = capsys.readouterr()
    lines = output.out.splitlines()
    assert "+15.5%" in lines[0] and len(lines) < 45
    assert "rotated_gradient" in next(line for line in lines if "| added |" in line)
    assert "cannot settle --fail-above" in output.err


@needs_corpus
@pytest.mark.parametrize(
    ("path", "views"),
    [
        ("traces/tracelens_mi300_resnet18_train_stacks.json.gz", ["modules", "functions", "lines"]),
        ("traces/hta_sampled_2of128", ["ops", "kernels"]),
        ("operator_tables/notebook_cuda_truncated_kernels.txt", ["ops"]),
        ("function_tables/imports_stripdirs_collisions.txt", ["functions"]),
    ],
)
def test_a_profile_does_not_differ_from_itself(path, views):
    profile = hotstep.load(CORPUS / path)
    for view in views:
        rows = hotstep.diff(profile, profile, by=view).rows
        assert rows and {row["verdict"] for row in rows} <= {"same", "unknown"}
        assert not any(row["change_ns"] or row["moved_from"] for row in rows)


def test_sampled_stacks_are_compared_by_their_counts(tmp_path):
    (tmp_path / "old").write_text("main (a.py:1);load (a.py:5) 10\nmain (a.py:1);fit (a.py:9) 30\n")
    (tmp_path / "new").write_text("main (a.py:1);load (a.py:5) 70\nmain (a.py:1);log (a.py:7) 4\n")
    rows = hotstep.diff(tmp_path / "old", tmp_path / "new").rows
    assert [
        (r["name"], r["before_samples"], r["after_samples"], r["verdict"]) for r in rows[:3]
    ] == [
        ("load", 10, 70, "unknown"),
        ("fit", 30, None, "removed"),
        ("log", None, 4, "added"),
    ]
    assert rows[0]["after_ns"] is None


@pytest.fixture(scope="module")
def planted():
    """By more than a machine that halves its speed between the two runs could explain."""
    train = runpy.run_path(str(EXAMPLES / "planted.py"))["train"]
    profiles = []
    for backward_ms in (20, 80):
        with hotstep.profile() as recording:
            train(backward_ms)
        profiles.append(recording.result)
    return profiles


def test_the_planted_slowdown_leads_and_its_backward_is_blamed(planted):
    first = hotstep.diff(*planted).rows[0]
    assert (first["path"], first["verdict"]) == ("Net.blocks.1", "slower")
    assert first["cause"] == "slower calls, in backward"
    assert (first["before_calls"], first["after_calls"]) == (1, 1)
    assert first["backward_change_ns"] == pytest.approx(60e6, rel=0.2)
    assert 20e6 < first["own_change_ns"] < 66e6  # less whatever the machine could explain


@pytest.mark.parametrize("by", ["modules", "functions"])
def test_the_rows_add_up_to_the_step(planted, by):
    table = hotstep.diff(*planted, by=by)
    step_ns = table.overall["after_ns"]
    assert step_ns >= 144e6
    assert sum(row["after_ns"] or 0 for row in table.rows) == pytest.approx(step_ns, rel=0.05)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "no view in common"),
        (["--by", "stacks"], "there is no diff by 'stacks'"),
        (["--fail-above", "nan"], "not a percentage"),
        (["--limit", "-1"], "limit is -1"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, capsys, flags, cause):
    (tmp_path / "functions.txt").write_text(
        "3 function calls in 1.000 seconds\n"
        "ncalls tottime percall cumtime percall filename:lineno(function)\n"
        "3 1.000 0.333 1.000 0.333 a.py:1(f)\n"
    )
    event = {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 0, "dur": 5}
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": [event]}))
    sides = [str(tmp_path / name) for name in ("functions.txt", "trace.json")]
    assert main(["diff", *sides, *flags]) == 2
    output = capsys.readouterr()
    assert cause in output.err and output.err.count("\n") == 1 and not output.out


@pytest.mark.parametrize(
    ("report", "edit", "by", "times", "whole_ns"),
    [
        (LINE_REPORT, ("90000.0   9000.0", "45000.0   4500.0"), "lines", (9e7, 4.5e7), None),
        (LIGHTNING_REPORT, ("9.0 ", "8.5 "), "functions", (9e9, 8.5e9), 1e10),
    ],
)
def test_reports_whose_times_overlap(tmp_path, report, edit, by, times, whole_ns):
    (tmp_path / "old").write_text(report)
    (tmp_path / "new").write_text(report.replace(*edit))
    table = hotstep.diff(tmp_path / "old", tmp_path / "new")
    assert (table.by, table.overall["before_ns"]) == (by, whole_ns)
    assert (table.rows[0]["before_ns"], table.rows[0]["after_ns"]) == times
    assert "nan" not in str(table)
