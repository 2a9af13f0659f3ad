"""Plain Python, against cProfile, planted counts and a fake clock."""

import asyncio
import cProfile
import gc
import sys
import threading
import time
from itertools import pairwise

import pytest

import hotstep
from hotstep.record import listener
from tests.record.helpers import (
    by,
    cprofile_call_counts,
    functions,
    line_with,
    our_call_counts,
    record,
)


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def generators():
    def numbers():
        try:
            yield from range(5)
        except KeyError:
            yield -1

    thrown, closed = numbers(), numbers()
    next(thrown), next(closed)
    thrown.throw(KeyError)
    thrown.close(), closed.close()
    return sum(n * n for n in numbers())


def exceptions():
    def fall(depth):
        return fall(depth - 1) if depth else {}.pop("missing")

    for depth in range(8):
        try:
            fall(depth)
        except KeyError:
            sorted([3, 1, 2], key=lambda n: sorted([n]))


def coroutines():
    async def ticks():
        for _ in range(3):
            await asyncio.sleep(0)

    coroutine = ticks()
    for _ in range(3):
        coroutine.send(None)
    coroutine.close()


@pytest.mark.parametrize(
    "program", [generators, exceptions, coroutines, lambda: is_even(301), lambda: fib(12)]
)
def test_counts_equal_cprofiles(program):
    assert our_call_counts(record(program)) == cprofile_call_counts(program)


def test_times_are_exact_on_a_fake_clock(spend):
    def inner():
        spend(30)

    def outer():
        spend(5)  # five
        inner()
        inner()

    profile = record(outer)
    rows = functions(profile)
    assert (rows["outer"]["total_ns"], rows["inner"]["total_ns"]) == (65, 60)
    assert line_with(profile, "# five")["forward_ns"] == 5


def test_folded_mutual_recursion_keeps_each_functions_cumulative_time(spend):
    def ping(n):
        spend(1)
        return n and pong(n - 1)

    def pong(n):
        spend(100)
        return n and ping(n - 1)

    profile = record(lambda: ping(99))
    rows = functions(profile)
    assert (rows["ping"]["total_ns"], rows["pong"]["total_ns"]) == (5050, 5049)
    assert (rows["pong"]["calls"], rows["pong"]["primitive_calls"]) == (50, 1)


def test_a_decorator_used_twice_is_not_folded(spend):
    def decorated(function):
        return lambda: function()

    @decorated
    def low():
        spend(7)

    @decorated
    def middle():
        low()

    @decorated
    def high():
        middle()

    totals = {r["name"].rpartition(".")[2]: r["total_ns"] for r in record(high).tree().rows}
    assert totals["high"] == totals["middle"] == totals["low"] == 7


def test_fib_has_exact_calls_and_a_small_tree():
    profile = record(lambda: fib(27))
    assert functions(profile)["fib"]["calls"] == 635_621
    assert sum(row["name"] == "fib" for row in profile.tree().rows) < 10


def test_a_deep_recursion_has_exact_depth_and_counts():
    def descend(n):
        return descend(n - 1) if n > 1 else hotstep.stack().depth

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(2000)
    try:
        with hotstep.profile() as recording:
            depth = descend(900)
    finally:
        sys.setrecursionlimit(limit)
    stacks = recording.result.stacks()
    assert stacks.depth == depth
    assert stacks.rows[0]["count"] == functions(recording.result)["descend"]["calls"] == 900


def test_threads_are_counted_whenever_they_start():
    def work():
        pass

    def worker(go):
        go.wait()
        for _ in range(1000):
            work()

    go = threading.Event()
    early = threading.Thread(target=worker, args=[go], name="early")
    early.start()
    with hotstep.profile() as recording:
        go.set()
        for _ in range(100):
            late = threading.Thread(target=worker, args=[go])
            late.start()
            late.join()
        early.join()
    assert functions(recording.result)["work"]["calls"] == 101_000
    assert "early" in by(recording.result.tree().rows, "name")


def test_labels_hold_their_time_wherever_they_close(spend):
    @hotstep.label("decorated")
    def decorated():
        spend(3)

    def opens():
        mark = hotstep.label("handed on")
        mark.__enter__()
        return mark

    def program():
        with hotstep.label("outer"):
            spend(10)
            for _ in range(2):
                with hotstep.label("inner"):
                    decorated()
        mark = opens()
        spend(50)
        mark.__exit__()
        spend(1000)

    rows = by(record(program).ops().rows, "name")
    assert {name: (row["calls"], row["total_ns"]) for name, row in rows.items()} == {
        "outer": (1, 16),
        "inner": (2, 6),
        "decorated": (2, 6),
        "handed on": (1, 50),
    }


def test_labels_that_never_repeat_share_a_row():
    def program():
        for number in range(5000):
            with hotstep.label(f"item {number}"):
                pass

    profile = record(program)
    rows = by(profile.ops().rows, "name")
    assert (len(rows), rows["(other labels)"]["calls"]) == (2001, 3000)


def test_a_full_tree_still_counts_every_call():
    names = [f"level{n}" for n in range(18)]
    source = "".join(f"def {a}():\n {b}()\n {b}()\n" for a, b in pairwise([*names, "leaf"]))
    namespace = {"leaf": lambda: None}
    exec(source, namespace)
    profile = record(namespace["level0"])
    assert len(profile.data.nodes) < 251_000
    assert functions(profile)["level17"]["calls"] == 2**17
    assert any("node limit" in note for note in profile.functions().notes)


def test_a_librarys_set_up_does_not_fill_the_tree(spend):
    source = "def low():\n spend(1)\ndef __init__(self):\n" + " low()\n" * 100
    source += "def high():\n" + " __init__(0)\n" * 2000
    library = {"spend": spend}
    exec(compile(source, "/site-packages/library.py", "exec"), library)
    profile = record(library["high"])
    assert len(profile.data.nodes) < 15_000
    rows = functions(profile)
    assert (rows["low"]["calls"], rows["__init__"]["total_ns"]) == (200_000, 200_000)
    assert (rows["__init__"]["calls"], rows["__init__"]["primitive_calls"]) == (2000, 2000)
    assert next((row["line"], row["forward_ns"]) for row in profile.lines().rows) == (2, 200_000)


def test_garbage_collection_is_a_node_of_its_own(spend):
    class Slow:
        def __del__(self):
            spend(40)

    def program():
        ring = Slow()
        ring.self = ring
        del ring
        gc.collect()

    collections = [row for row in record(program).tree().rows if row["kind"] == "gc"]
    assert sum(row["total_ns"] for row in collections) == 40


def test_hotsteps_own_frames_never_appear():
    def program():
        with hotstep.label("marked"):
            hotstep.step(samples=1)
            hotstep.stack()

    files = {frame.file for frame in record(program).data.frames}
    assert not [file for file in files if file.startswith(hotstep.__path__[0])]


def test_marks_do_nothing_when_nothing_records():
    with hotstep.label("idle"):
        assert hotstep.step(samples=3) is None


def test_the_decorator_records_each_call(capsys):
    @hotstep.profile
    def countdown(n):
        return n and countdown(n - 1)

    assert countdown(3) == 0
    assert functions(countdown.result)["countdown"]["calls"] == 4
    assert "countdown" in capsys.readouterr().err


def test_a_block_that_raises_still_has_a_result(tmp_path):
    with pytest.raises(KeyError), hotstep.profile(output=tmp_path / "out.hotstep") as recording:
        fib(3)
        raise KeyError
    assert functions(recording.result)["fib"]["calls"] == 5
    assert functions(hotstep.load(tmp_path / "out.hotstep"))["fib"]["calls"] == 5


def test_a_second_recording_is_refused_and_the_first_goes_on():
    with hotstep.profile() as recording:
        with pytest.raises(hotstep.HotstepError, match="already recording"):
            record(print)
        fib(3)
    assert functions(recording.result)["fib"]["calls"] == 5


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="profilers no longer share one hook")
def test_another_profiler_is_named():
    with cProfile.Profile(), pytest.raises(hotstep.HotstepError, match="stop it first"):
        record(print)
    with hotstep.profile() as recording, cProfile.Profile():
        fib(3)
    assert any("Another profiler" in note for note in recording.result.functions().notes)


def test_a_fault_stops_the_recording_and_not_the_program(monkeypatch, capsys):
    classify = listener.classify

    def faulty(code):
        return 1 / 0 if code is is_even.__code__ else classify(code)

    faulty.__code__ = faulty.__code__.replace(co_filename=listener.__file__)
    monkeypatch.setattr(listener, "classify", faulty)
    with hotstep.profile() as recording:
        fib(3)
        answer = is_even(10)
    assert answer is True
    assert functions(recording.result)["fib"]["calls"] == 5
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_overhead_is_subtracted_and_raw_puts_it_back():
    profile = record(lambda: fib(18))
    net, raw = (by(profile.functions(raw=raw).rows, "name")["fib"] for raw in (False, True))
    assert 0 <= net["self_ns"] < raw["self_ns"]
    # The run's is summed as the machine's speed is followed, and a row's uses the mean speed.
    assert raw["self_ns"] - net["self_ns"] <= 1.5 * profile.data.run.overhead_ns


def test_a_run_without_steps_is_as_long_in_its_parts_as_in_its_causes(monkeypatch):
    """Even if a call is thought to cost more than it lasts, as after calibrating under load."""
    monkeypatch.setattr("hotstep.record.collector.overhead.reference_ticks", lambda _: 1_000_000)
    profile = record(lambda: ([abs(n) for n in range(20_000)], time.sleep(0.05)))
    assert profile.data.run.accounting.setup_ns == pytest.approx(profile.causes().loop_ns, rel=0.01)
