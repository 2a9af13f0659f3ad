"""cProfile's dumps and tables, against pstats."""

import cProfile
import io
import marshal
import profile as pure_profile
import pstats

import pytest

from hotstep import formats, views
from tests.formats import samples
from tests.formats.reading import read, refusal, rows


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def work():
    return is_even(40), is_odd(7), fib(12), sorted(range(2000), key=str)


@pytest.fixture(scope="module")
def statistics():
    profiler = cProfile.Profile()
    profiler.runcall(work)
    return pstats.Stats(profiler)


def assert_same_functions(profile, statistics, within_ns):
    found = {
        (row["file"] or "~", row["line"] or 0, row["name"]): row
        for row in views.view(profile, "functions").rows
    }
    assert found.keys() == statistics.stats.keys()
    for key, (primitive, calls, own, cumulative, _) in statistics.stats.items():
        row = found[key]
        assert (row["calls"], row["primitive_calls"]) == (calls, primitive)
        assert row["self_ns"] == pytest.approx(own * 1e9, abs=within_ns)
        assert row["total_ns"] == pytest.approx(cumulative * 1e9, abs=within_ns)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_a_dump_gives_what_pstats_gives(statistics, version):
    profile = read(marshal.dumps(statistics.stats, version))
    assert_same_functions(profile, statistics, within_ns=1)
    assert profile.run.totals["calls"] == statistics.total_calls
    related = views.view(profile, "tree", focus="is_odd").rows
    callers = {row["name"]: row["calls"] for row in related if row["relation"] == "caller"}
    assert callers == {"is_even": 23, "work": 1}


def test_a_dump_of_the_profile_module(tmp_path):
    profiler = pure_profile.Profile()
    profiler.runcall(fib, 5)
    profiler.dump_stats(tmp_path / "dump")
    (profile,) = formats.read(tmp_path / "dump")
    assert rows(profile, "functions", "calls", "primitive_calls")["fib"] == (15, 1)


@pytest.mark.parametrize("order", ["tottime", "cumulative", "calls", "name", "stdname"])
def test_a_printed_table_gives_what_pstats_gives(statistics, order):
    statistics.stream = io.StringIO()
    statistics.sort_stats(order).print_stats().print_callers()
    profile = read(statistics.stream.getvalue())
    assert_same_functions(profile, statistics, within_ns=500_001)
    assert profile.run.totals["primitive_calls"] == statistics.prim_calls
    assert not profile.notes


def test_exact_figures_of_a_table():
    profile = read(samples.FUNCTION_TABLE)
    keys = "file", "line", "calls", "primitive_calls", "self_ns", "total_ns"
    found = rows(profile, "functions", *keys)
    assert found["descend"] == ("/my work/café.py", 12, 1002, 2, 2 * 10**9, 3 * 10**9)
    assert found["<method 'sum' of 'torch._C.TensorBase' objects>"][:3] == (None, None, 203)
    assert profile.run.wall_ns == 3_500_000_000


def test_a_row_with_no_calls_has_blanks_for_its_times_a_call():
    profile = read(samples.FUNCTION_TABLE + "   0    0.125     0.500     profile:0(profiler)\n")
    assert rows(profile, "functions", "self_ns", "total_ns")["profiler"] == (125e6, 500e6)


@pytest.mark.parametrize("lost", [3, 25, 45])
def test_a_cut_table_keeps_its_whole_rows(lost):
    profile = read(samples.FUNCTION_TABLE[:-lost])
    assert profile.nodes.calls.sum() == 1205
    assert "cut short" in profile.notes[0] and "1,205 of 1,206 calls" in profile.notes[1]


def test_rows_without_their_heading():
    profile = read(samples.FUNCTION_TABLE.partition("(function)\n")[2])
    assert (profile.nodes.calls.sum(), profile.run.wall_ns) == (1206, None)


def test_other_output_between_rows_is_skipped_and_a_damaged_row_is_refused():
    interrupted = read(samples.FUNCTION_TABLE.replace("(descend)\n", "(descend)\nepoch done\n"))
    assert interrupted.nodes.calls.sum() == 1206 and "Skipped 1 line" in interrupted.notes[0]
    assert "line 7: a row" in refusal(samples.FUNCTION_TABLE.replace("1.250", "1.2x0"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (samples.CPROFILE_DUMP[:-9], "cut short"),
        (marshal.dumps({("a", 1, "f"): compile("1", "", "eval")}), "type 'c' has no place"),
        (marshal.dumps({("a", 1, "f"): (1, 1, float("nan"), 1.0, {})}), "no number"),
        (marshal.dumps({("a", 1, "f"): (((((((1,),),),),),),)}), "nested"),
        (marshal.dumps({}), "no calls"),
    ],
)
def test_a_damaged_dump_gets_one_line(data, cause):
    assert cause in refusal(data)
