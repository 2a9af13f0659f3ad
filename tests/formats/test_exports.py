"""Each export, in the program that it is for. `.ci/install-consumers` installs those."""

import io
import json
import pstats
import re
import shutil
import subprocess
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hotstep import atomic, cli
from hotstep.formats import exports, hotstep_file
from tests.formats import samples
from tests.formats.reading import exported, read
from tests.shared_files import ROOT
from tests.trees import tree

TOOLS = ROOT / "build" / "tools"


def needs_npm(package):
    installed = shutil.which("node") and (TOOLS / "node_modules" / package).is_dir()
    return pytest.mark.skipif(not installed, reason=f"{package} is not installed")


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def node(script, path):
    return json.loads(output_of("node", Path(__file__).parent / "consumers" / script, TOOLS, path))


@pytest.fixture
def export(tmp_path):
    def export(to, content=None):
        (tmp_path / "in").write_bytes(content or hotstep_file.to_bytes(samples.recording()))
        assert cli.main(["export", f"{tmp_path}/in", "--to", to, "-o", f"{tmp_path}/out"]) == 0
        return tmp_path / "out"

    return export


def test_pstats_has_the_functions_with_their_operators_time(export):
    statistics = pstats.Stats(str(export("pstats")), stream=io.StringIO())
    statistics.sort_stats("cumulative").print_stats().print_callers().print_callees()
    assert (statistics.total_calls, statistics.total_tt) == (7, pytest.approx(121_500e-9))
    figures = (2, 2, 42_000e-9, 42_000e-9)
    callers = {("train.py", 1, "main"): figures}
    assert statistics.stats["model.py", 10, "Net.forward"] == (*figures, callers)


def test_pstats_has_operators_where_there_are_no_functions(export):
    statistics = pstats.Stats(str(export("pstats", samples.OPERATOR_TABLE.encode())))
    assert statistics.stats["~", 0, "aten::addmm"][:4] == (12, 12, 0.0015, 0.0015)
    assert statistics.total_tt == 0.002


def test_a_cprofile_dump_comes_back_as_it_was(export, tmp_path):
    exported = pstats.Stats(str(export("pstats", samples.CPROFILE_DUMP)))
    assert exported.stats == pstats.Stats(str(tmp_path / "in")).stats


@needs_npm("speedscope")
def test_speedscope_has_each_thread_and_the_device(export):
    found = node("speedscope.cjs", export("speedscope"))
    totals = [(each["name"], each["total"], each["unit"]) for each in found]
    expected = {"MainThread": 113_500, "loader": 8000, "device": 90_000}
    assert totals == [(name, total, "nanoseconds") for name, total in expected.items()]
    assert found[0]["self"]["aten::mm"] == 40_000


@needs_npm("speedscope")
def test_speedscope_opens_folded_stacks(export):
    (found,) = node("speedscope.cjs", export("folded"))
    assert (found["total"], found["self"]["fetch (data.py:5)"]) == (121_500, 8000)


@pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
@pytest.mark.parametrize(
    ("flags", "total", "row"),
    [
        (["-unit=ns"], 121_500, r"2000ns .* 42000ns .* Net\.forward"),
        (["-unit=ns", "-lines"], 121_500, r"0 .* 40000ns .* Net\.forward model\.py:11"),
        (["-unit=ns"], 121_500, r"500ns .* <built-in method run_backward>"),
        (["-unit=ns", "-sample_index=device"], 90_000, r"90000ns .* gemm"),
        (["-sample_index=calls"], 14, r"3 .* fetch"),
    ],
)
def test_pprof(export, flags, total, row):
    top = output_of("go", "tool", "pprof", "-top", "-nodefraction=0", *flags, export("pprof"))
    assert re.search(rf"100% of {total}(ns)? total", top)
    assert re.search(rf"^ *{row}$", top, re.M)


@needs_npm("@paulirish/trace_engine")
def test_a_trace_viewer_nests_both_steps(export):
    threads = {
        (t["pid"], t["name"]): t["roots"] for t in node("trace_engine.mjs", export("perfetto"))
    }
    assert threads == {
        (1, "step"): [["slowest step (1)", 27, []]],
        (1, "MainThread"): [["main", 24, [["Net.forward", 18, [["aten::mm", 9, []]]]]]],
        (2, "step"): [["typical step (0)", 9, []]],
        (2, "MainThread"): [["main", 8, [["Net.forward", 6, [["aten::mm", 3, []]]]]]],
    }


def test_a_call_that_overlaps_without_nesting_gets_its_own_track():
    profile = samples.recording()
    overlapping = replace(profile.timelines[1], start_ns=np.array([6000.0, 1000, 1000]))
    trace = json.loads(exported(replace(profile, timelines=[overlapping]), "perfetto"))
    tracks = {event["name"]: event["tid"] for event in trace["traceEvents"]}
    assert tracks["main"] == tracks["Net.forward"] != tracks["aten::mm"]


@pytest.mark.parametrize("to", ["folded", "speedscope", "pprof", "pstats"])
def test_a_thousand_nested_modules_are_exported_in_small_memory(to):
    profile = tree("\n".join(f"{' ' * n}module Net{'.a' * n} self=7" for n in range(1000)))
    tracemalloc.start()
    try:
        size = sum(map(len, exports.pieces(profile, to)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15e6 and size > (300e6 if to == "folded" else 1000)


def test_an_export_that_fails_midway_leaves_the_old_file(tmp_path):
    def pieces():
        yield b"new"
        raise MemoryError

    (tmp_path / "out").write_text("old")
    with pytest.raises(MemoryError):
        atomic.write_atomically(tmp_path / "out", pieces())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_samples_stay_counts_and_a_tables_kernels_count_once():
    def weights(text):
        file = json.loads(exported(read(text), "speedscope"))
        return [(each["unit"], each["endValue"]) for each in file["profiles"]]

    assert weights(samples.FOLDED) == [("none", 50)]
    assert weights(samples.OPERATOR_TABLE) == [("nanoseconds", 2e6), ("nanoseconds", 3e6)]


@pytest.mark.parametrize(
    ("to", "output", "cause"),
    [
        ("pstats", "out", "needs calls or host times"),
        ("perfetto", "out", "no timeline"),
        ("folded", "in", "would replace the profile"),
        ("folded", "absent/out", "cannot be written"),
        ("svg", "out", "invalid choice"),
    ],
)
def test_what_cannot_be_exported_says_why(tmp_path, capsys, to, output, cause):
    (tmp_path / "in").write_text(samples.FOLDED)
    assert cli.main(["export", f"{tmp_path}/in", "--to", to, "-o", f"{tmp_path}/{output}"]) == 2
    assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [samples.FOLDED]
