"""The programs that the recorder's benchmarks time, each as a function that runs one step."""

import json
import random
import statistics
import time

import hotstep

TORCH_WORKLOADS = ("tiny_ops", "transformer small", "transformer large")


def make_step(name):
    if name == "plain Python":
        return _plain_python
    import torch

    from examples import tiny_ops, transformer

    torch.set_num_threads(1)
    if name != "tiny_ops":
        return transformer.make_step(name.split()[1])
    inner = tiny_ops.make_step()

    def step():
        inner()
        hotstep.step()  # it has neither a module nor an optimizer

    return step


def _fib(n):
    return n if n < 2 else _fib(n - 1) + _fib(n - 2)


def _plain_python():
    """Recursion, built-ins, generators, and the standard library's pure-Python JSON encoder."""
    _fib(17)
    records = [{"id": n, "name": str(n).zfill(6), "tags": [n % 3, n % 5]} for n in range(300)]
    records.sort(key=lambda record: record["name"][::-1])
    json.dumps(records, indent=1)


def step_times(step, count):
    times = []
    for _ in range(count):
        started = time.perf_counter_ns()
        step()
        times.append(time.perf_counter_ns() - started)
    return times


def steps_in(step, seconds):
    """Warms the step up, and says how many take so long."""
    return max(2, round(seconds * 1e9 / min(step_times(step, 4))))


def interleaved(measures, rounds):
    """Runs each measure once a round, in random order. Gives each one's values."""
    values = {name: [] for name in measures}
    for _ in range(rounds):
        for name in random.sample(list(measures), len(measures)):
            values[name].append(measures[name]())
    return values


def median_ratio(values, baseline):
    return statistics.median(value / base for value, base in zip(values, baseline, strict=True))
