"""Labels and stacks under coroutines, generators and greenlets, on the fake clock."""

import asyncio
import contextlib
import inspect
import threading
from pathlib import Path

import pytest

import hotstep
from tests.record.helpers import by, functions, line_with, record, run

CASES = Path(__file__).parent / "cases"
pytestmark = pytest.mark.parametrize("collector", ["native", "torch"])


def totals(profile):
    return {row["name"]: (row["calls"], row["total_ns"]) for row in profile.ops().rows}


def time_under(profile, label):
    data = profile.data
    return sum(ns for node, ns in enumerate(data.total_ns) if data.frame_of(node).name == label)


def test_labels_of_interleaved_tasks_keep_their_own_calls_and_times(spend, collector):
    shared = hotstep.label("shared")

    async def request(name, turns, ns):
        with hotstep.label(name), shared:
            for _ in range(turns):
                spend(ns)
                await asyncio.sleep(0)

    async def both():
        await asyncio.gather(request("short", 1, 1), request("long", 3, 100))

    profile = record(lambda: asyncio.run(both()), collector=collector)
    assert totals(profile) == {"short": (1, 101), "long": (1, 300), "shared": (2, 401)}
    assert (time_under(profile, "short"), time_under(profile, "long")) == (1, 300)


def test_a_decorator_keeps_the_sort_of_function_and_covers_its_body(spend, collector):
    @hotstep.label("coroutine")
    async def coroutine():
        await asyncio.sleep(0)
        spend(1)
        return "result"

    @hotstep.label("generator")
    def generator():
        spend((yield))
        return "result"

    @hotstep.label("stream")
    async def stream():
        try:
            spend((yield 1))
            yield 2
        finally:
            spend(200)

    async def program():
        assert await coroutine() == "result"
        next(running := generator())
        spend(5000)
        with pytest.raises(StopIteration, match="result"):
            running.send(10)
        items = stream()
        assert [await items.asend(None), await items.asend(100)] == [1, 2]
        await items.aclose()

    assert inspect.iscoroutinefunction(coroutine) and inspect.isgeneratorfunction(generator)
    assert inspect.isasyncgenfunction(stream)
    profile = record(lambda: asyncio.run(program()), collector=collector)
    assert totals(profile) == {"coroutine": (1, 1), "generator": (1, 5010), "stream": (1, 300)}
    assert time_under(profile, "generator") == 10


def test_a_context_managers_label_covers_the_block(spend, collector):
    @contextlib.contextmanager
    def plain():
        with hotstep.label("plain"):
            yield

    @contextlib.asynccontextmanager
    async def waiting():
        with hotstep.label("waiting"):
            await asyncio.sleep(0)
            yield

    async def program():
        with plain():
            spend(1)
        async with waiting():
            await asyncio.sleep(0)
            spend(10)
        spend(100)

    profile = record(lambda: asyncio.run(program()), collector=collector)
    assert (time_under(profile, "plain"), time_under(profile, "waiting")) == (1, 10)


def test_a_generator_that_another_thread_finishes_closes_its_label(spend, collector):
    def generator():
        with hotstep.label("moved"):
            yield

    def program():
        next(running := generator())
        spend(7)
        thread = threading.Thread(target=list, args=[running])
        thread.start()
        thread.join()
        spend(1000)

    assert totals(record(program, collector=collector)) == {"moved": (1, 7)}


def test_greenlets_have_their_own_stacks_and_labels(spend, collector):
    greenlet = pytest.importorskip("greenlet").greenlet

    def work(ns):
        for _ in range(5):
            spend(ns)
            greenlet.getcurrent().parent.switch()

    def light():
        with hotstep.label("of light"):
            work(2)

    def heavy():
        work(40)

    def program():
        pair = greenlet(light), greenlet(heavy)
        for _ in range(6):
            for each in pair:
                each.switch()

    profile = record(program, collector=collector)
    found = {name: (row["calls"], row["total_ns"]) for name, row in functions(profile).items()}
    assert (found["light"], found["heavy"], found["work"]) == ((1, 10), (1, 200), (2, 210))
    assert time_under(profile, "of light") == 10


def test_real_programs_have_at_least_their_sleeps_and_not_their_neighbours(tmp_path, collector):
    def profile_of(name):
        assert run(tmp_path, "--collector", collector, CASES / f"{name}.py").returncode == 0
        return hotstep.load(tmp_path / f"{name}.hotstep")

    labels = by(profile_of("labels_across_await").ops().rows, "name")
    for name, ns in {"first": 1e8, "second": 2e8, "third": 3e8, "decorated": 1e8}.items():
        assert labels[name]["total_ns"] > 0.9 * ns
    assert line_with(profile_of("fold_moves_time"), "visit(0.2)")["forward_ns"] > 0.19e9
    pytest.importorskip("gevent")
    tree = profile_of("greenlets").data
    heavy = [node for node in range(len(tree.nodes)) if tree.frame_of(node).name == "heavy"]
    assert {tree.frame_of(tree.nodes.parent[node]).name for node in heavy} == {"MainThread"}
