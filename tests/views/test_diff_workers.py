"""Comparing runs whose batches come from DataLoader workers."""

from dataclasses import replace

import numpy as np
import pytest

from hotstep.model.steps import Steps
from hotstep.views.diff import diff
from tests.trees import tree

STEPS = 32


def run(wait_ms=2, decode_ms=4, feeder_ms=10):
    """Two workers deliver together, so every other step waits twice `wait_ms`."""
    each = {f"op{n}": np.full(STEPS, 2e5) for n in range(5)}
    each["next"] = np.arange(STEPS) % 2 * 2e6 * wait_ms + 1e4
    wall_ns = sum(each.values())
    each |= {"feed": np.full(STEPS, 1e6 * feeder_ms), "decode": np.full(STEPS, 1e6 * decode_ms)}
    each["listen"] = each["feed"]
    keys = {
        name: f"self={ns.sum()} steady={ns.sum()} calls={STEPS} steady_calls={STEPS}"
        for name, ns in each.items()
    }
    drawn = [f"work{n} train.py:{n + 1} {keys[f'op{n}']}" for n in range(5)]
    drawn += ["op aten::mm steady_calls=0", f"next loader.py:1 phase=data {keys['next']}"]
    drawn += ["thread QueueFeederThread", f"  feed queues.py:1 {keys['feed']}"]
    drawn += ["process worker", "  thread MainThread", f"    decode data.py:1 {keys['decode']}"]
    drawn += ["  thread Thread-1", f"    listen sharer.py:1 {keys['listen']}"]
    steps = Steps.of(wall_ns=wall_ns, warmup=np.zeros(STEPS))
    profile = tree("\n".join(drawn), steps=steps, recorded_steps=STEPS, steady_steps=STEPS)
    names = [profile.frame_of(n).name.replace("work", "op") for n in range(len(profile.nodes))]
    samples = np.array([each.get(name, np.zeros(STEPS)) for name in names], np.float32).T
    return replace(profile, step_samples=samples)


def test_a_longer_wait_in_every_other_step_is_slower_by_what_it_adds():
    table = diff([run()], [run(wait_ms=8, decode_ms=16)], "functions")
    overall = table.beside["overall"]
    assert overall["verdict"] == "slower"
    assert overall["clear_percent"] == pytest.approx(overall["change_percent"], rel=0.05)
    assert [(row["name"], row["process"], row["after_ns"]) for row in table.rows[:2]] == [
        ("decode", "worker", 16_000_000),
        ("next", None, 8_010_000),
    ]


def test_threads_that_only_wait_are_no_regression():
    table = diff([run()], [run(feeder_ms=30)], "functions")
    assert table.beside["overall"]["verdict"] == "same"
    assert not {"feed", "listen"} & {row["name"] for row in table.rows}
    assert any("side threads" in note for note in table.notes)
