"""What Lightning, line_profiler, Nsight Systems and pyinstrument write."""

import marshal
import re
from contextlib import suppress

import numpy as np
import pytest

from hotstep import formats, views
from hotstep.errors import HotstepError
from tests.formats import samples
from tests.formats.reading import read, read_all, refusal, rows

KERNELS = {
    "void gemm<float, 4>(int *)": ("kernel", 1000, 3_000_000),
    "relu_kernel": ("kernel", 20, 1_000_000),
}
COPIES = {"[CUDA memcpy Host-to-Device]": ("memcpy", 3, 900)}


def kernels(text):
    return rows(read(text), "kernels", "kind", "calls", "device_ns")


def lines(text):
    return {row["line"]: row["forward_ns"] for row in views.view(read(text), "lines").rows}


def test_pyinstruments_markers_are_no_functions():
    assert rows(
        read(samples.PYINSTRUMENT), "functions", "self_ns", "total_ns", "calls", "file"
    ) == {
        "main": (9e9, 15e9, None, "job.py"),
        "parse": (2e9, 6e9, None, "job.py"),
        "sleep": (4e9, 4e9, None, None),
    }


def test_pyinstruments_pstats_has_no_calls():
    dump = marshal.dumps({("job.py", 1, "main"): (-1, -1, 0.5, 0.5, {})})
    assert rows(read(dump), "functions", "calls", "self_ns") == {"main": (None, 5e8)}


def test_lightnings_sections_come_longest_first_and_are_all_listed(tmp_path):
    titles = [
        f"[Callback]Save{{'every': {number}, 'to': '{'x' * 99}'}}.setup" for number in range(30)
    ]
    (path := tmp_path / "report").write_text(
        "FIT Profiler Report\n"
        + "".join(
            f"Profile stats for: {title}\n{samples.FUNCTION_TABLE.replace('3.5', f'{4 + n}.0')}\n"
            for n, title in enumerate(titles)
        )
    )
    assert [each.run.title for each in read_all(path.read_text())] == titles[::-1]
    notes = " ".join(views.view(formats.read(path)[0], "functions").notes)
    for number, title in enumerate(titles[::-1], 1):
        assert f"#{number} {title} ({34 - number}.0" in notes


def test_lightnings_simple_report():
    profile = read(samples.LIGHTNING_REPORT)
    assert rows(profile, "functions", "calls", "self_ns", "total_ns") == {
        "run_training_epoch": (1, None, 9e9),
        "run_training_batch": (10, None, 8e9),
        "[Callback]Stop{'patience': 3}.setup": (1, None, 650),
    }
    assert profile.run.wall_ns == 10e9


@pytest.mark.parametrize("extended", [True, False])
def test_a_simple_report_gives_what_lightning_printed_it_from(extended):
    profiler = pytest.importorskip("lightning.pytorch.profilers").SimpleProfiler(extended=extended)
    profiler.recorded_durations |= {"epoch 1": [123456.0], "[Strategy]a.b": [1e-7, 2e-7, 3e-7]}
    assert rows(read(profiler.summary()), "functions", "calls", "total_ns") == {
        "epoch 1": (1 if extended else None, 123460e9),
        "[Strategy]a.b": (3 if extended else None, 600),
    }


def test_the_simple_report_of_2020():
    text = (
        "Action \t|  Mean duration (s)\t|  Total time (s)\n-----\non_epoch_end \t|  0.5 \t|  2.0\n"
    )
    assert rows(read(text), "functions", "total_ns") == {"on_epoch_end": (2e9,)}


def test_line_profilers_lines_and_functions():
    profile = read(samples.LINE_REPORT)
    assert lines(samples.LINE_REPORT) == {5: 100e6, 7: 200e6, 10: 90e6}
    assert [row["hits"] for row in views.view(profile, "lines").rows] == [10, 10, 10]
    assert profile.sources["/my work/job.py"][5] == "        y = self(x, a | b)"
    assert rows(profile, "functions", "line", "calls", "self_ns", "total_ns") == {
        "Net.step": (4, None, None, 300e6),
        "Net.forward": (9, None, None, 90e6),
    }


def test_line_profilers_unit():
    text = samples.LINE_REPORT
    assert lines(text.replace("1e-06", "1e-09"))[5] == 100e3
    assert lines(text.partition("\n")[2]) == lines(text)
    assert "what unit" in refusal(text[text.index("Line #") :])
    assert len(read_all(text + text)) == 2


def test_numbers_in_source_are_no_figures():
    text = samples.LINE_REPORT.replace("     6\n", f"     6{' ' * 47}1 2.0 2.0 5.0\n")
    assert lines(text) == lines(samples.LINE_REPORT)


def test_a_function_whose_source_or_lines_are_missing():
    text = samples.LINE_REPORT.replace("File:", "Could not find file")
    profile = read(re.sub(r"(?m)^(Function:|     5 ).*\n", "", text))
    assert "(function at line 4) hold 67% of its time" in profile.notes[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: re.sub(r"(?<=\d),(?=\d)", "", text),
        lambda text: re.sub(r"(?<=\d),(?=\d)", "\u2019", text),
        lambda text: re.sub(r"(?<=\d)[,.](?=\d)", lambda m: ",."[m[0] == ","], text),
        lambda text: re.sub(r"(?<=\d)[,.](?=\d)", lambda m: ",\u202f"[m[0] == ","], text),
        lambda text: re.sub(r"(?m)(?<=\S) {2,}|^ +(?=\d|Time)", " | ", text),
        lambda text: text.replace(" (ns)", "").replace("Avg", "Average").replace("e (%", "e(%"),
    ],
    ids=["english", "plain", "swiss", "german", "french", "ruled", "2019"],
)
def test_nsys_in_any_locale_and_release(change):
    assert kernels(change(samples.NSYS_SUMMARY)) == KERNELS | COPIES


@pytest.mark.parametrize(
    "text",
    [
        samples.NSYS_CSV,
        re.sub(r",(?! )", "\t", samples.NSYS_CSV),
        re.sub(r",(?! )", ";", samples.NSYS_CSV).replace(".", ","),
        samples.NSYS_CSV.replace("Name", "Name,Remark").replace("kernel", "kernel,fused"),
        samples.NSYS_CSV.replace("Total Time", "TOTAL TIME").replace("(ns)", "(NS)"),
        "Time (%),Total Time (ms),Instances,Avg (ms),Name\n"
        '75.0,3.0000,"1,000",0.0030,"void gemm<float, 4>(int *)"\n25.0,1.0,20,0.05,relu_kernel',
        "Time (%) Total Time (us) Instances GridXYZ BlockXYZ Name\n"
        "50.0 2,000 400 64 1 1 128 1 1 void gemm<float, 4>(int *)\n"
        "25.0 1,000 600 32 1 1 128 1 1 void gemm<float, 4>(int *)\n"
        "25.0 1,000 20 8 8 1 256 1 1 relu_kernel",
    ],
    ids=["csv", "tsv", "semicolons", "another column", "capitals", "milliseconds", "by grid"],
)
def test_nsys_in_other_forms(text):
    assert kernels(text) == KERNELS


def test_nsys_other_reports_are_not_taken_for_kernels():
    calls = "Time (%)  Total Time (ns)  Num Calls  Name\n100.0  500  5  cudaMalloc\n"
    ranges = "Time (%)  Total Time (ns)  Instances  Style  Range\n100.0  500  5  PushPop  step\n"
    assert kernels(ranges + calls + samples.NSYS_SUMMARY + ranges + calls) == KERNELS | COPIES
    assert "has no kernel summary" in refusal(ranges + calls)


def test_nsys_says_when_rows_are_missing():
    assert "no kernel summary" in read(samples.NSYS_SUMMARY.replace("Instances", "?")).notes[0]
    assert "line 2: a row" in refusal(samples.NSYS_CSV.replace("75.0", "n/a"))
    assert "holds 75%" in read(samples.NSYS_CSV.rpartition("25.0")[0]).notes[0]


@pytest.mark.parametrize(
    ("text", "number", "line"),
    [
        (samples.LIGHTNING_REPORT, "|  8.0", 9),
        (samples.LINE_REPORT, " 100000.0", 10),
        (samples.NSYS_SUMMARY, " 3,000,000", 5),
        (samples.NSYS_CSV, ",3000000", 2),
    ],
    ids=["lightning", "line_profiler", "nsys", "csv"],
)
def test_a_number_that_disagrees_with_its_row_is_refused(text, number, line):
    damaged = text.replace(number, re.sub("[0-9]", "5", number))
    assert f"line {line}: a row" in refusal(damaged)


@pytest.mark.parametrize(
    ("text", "measure"),
    [
        (samples.LIGHTNING_REPORT, "cumulative_ns"),
        ("| Action | Mean duration (s) | Total time (s) |\n| a | 2e-07 | 8e-07 |", "cumulative_ns"),
        (samples.LINE_REPORT, "self_ns"),
        (samples.NSYS_SUMMARY, "device_ns"),
        (samples.NSYS_CSV, "device_ns"),
    ],
    ids=["lightning", "lightning without calls", "line_profiler", "nsys", "csv"],
)
def test_no_cut_gives_a_wrong_time(text, measure):
    def times(text):
        return set(np.nan_to_num(getattr(read(text).nodes, measure)))

    whole = times(text)
    for size in range(len(text)):
        with suppress(HotstepError):
            assert times(text[:size]) <= whole
