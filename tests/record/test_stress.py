"""Recording is switched, started and stopped while other threads are inside operators."""

import contextlib
import queue
import threading

import torch

import hotstep
from hotstep.model.frames import Kind
from tests.record.helpers import by


@contextlib.contextmanager
def busy_threads():
    done, results = threading.Event(), set()

    def work():
        layer = torch.nn.Linear(3, 3, bias=False)
        while not done.is_set():
            layer.zero_grad()
            with torch.profiler.record_function("work"), hotstep.label("more work"):
                layer(torch.ones(2, 3)).sum().backward()
            results.add(layer.weight.grad.sum().item())

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert results == {18.0}


def test_switching_while_threads_run_operators():
    x = torch.ones(2)
    with busy_threads(), hotstep.profile(every=2) as recording:
        for _ in range(2000):
            x.cos()
            hotstep.step()
    profile = recording.result
    assert by(profile.ops().rows, "name")["aten::cos"]["calls"] == 1000
    assert profile.steps().run["steps"] == 2000


def test_starting_and_stopping_while_threads_run_operators():
    x = torch.ones(2)
    with busy_threads():
        for turn in range(12):
            with hotstep.profile(shapes=turn % 2 == 1) as recording:
                for _ in range(20):
                    x.cos()
            assert by(recording.result.ops().rows, "name")["aten::cos"]["calls"] == 20


def test_steps_are_cut_and_kept_while_threads_run_operators(tmp_path):
    with busy_threads(), hotstep.profile(steps="2:", output=tmp_path / "job.hotstep") as recording:
        for _ in range(100):
            torch.ones(2).cos()
            hotstep.step()
    assert by(recording.result.ops().rows, "name")["aten::cos"]["calls"] == 98


def test_backward_on_another_thread_finds_its_origin_while_the_first_goes_on():
    weight, losses = torch.ones(2, requires_grad=True), queue.Queue()

    def backward():
        while (loss := losses.get()) is not None:
            loss.backward()

    with hotstep.profile() as recording:
        (thread := threading.Thread(target=backward)).start()
        for _ in range(200):
            losses.put(weight.cos().sum())
        losses.put(None)
        thread.join()
    data = recording.result.data
    assert (data.nodes.origin[data.is_kind(Kind.BACKWARD)] >= 0).all()
