"""What a trial sees of real scripts, and that each change does what it says."""

import statistics
import time
from pathlib import Path

import pytest

from hotstep.tuning.changes import CHANGES
from hotstep.tuning.changes.change import Option
from hotstep.tuning.evidence import Evidence
from hotstep.tuning.launcher import Choice
from hotstep.tuning.trial.orders import Facts
from tests.shared_files import ROOT

TAKING_TURNS = """\
import time, torch
now = 0.0
time.perf_counter = lambda: now
torch.autograd.set_detect_anomaly(True)
loader = torch.utils.data.DataLoader(torch.ones(3, 1))
model = torch.nn.Linear(1, 1)
first = torch.optim.SGD([model.weight], lr=0, fused=True)
last = torch.optim.Adam([model.bias], lr=0)
for epoch in range(2):
    with torch.no_grad():
        model(torch.ones(1))
        now += 100
    for index, batch in enumerate(loader):
        for optimizer in (first, last):
            (model(batch).sum() * 0 + index).backward()
            now += 1
            optimizer.step()
"""


def test_steps_losses_and_facts_of_a_training(trial):
    report = trial(TAKING_TURNS)
    assert (report.rule, report.source, report.ended) == ("optimizer", 1, True)
    assert [step.seconds for step in report.steps[1:]] == [2, 2, 102, 2, 2]
    assert [step.values for step in report.steps] == [[0, 0], [1, 1], [2, 2]] * 2
    facts = report.facts
    assert [(o["name"], o["mode"]) for o in facts.optimizers] == [("SGD", "fused"), ("Adam", None)]
    assert facts.settings == ["anomaly"] and facts.float32 and facts.loaders[0]["passes"] == 2
    lines = {name: facts.sites[name][1] for name in ("torch", "anomaly", "optimizer", "model")}
    assert lines == {"torch": 1, "anomaly": 4, "optimizer": 7, "model": 15}
    again = trial(TAKING_TURNS, rule=report.rule, source=report.source, steps=4)
    assert not again.ended
    assert [(s.values, s.random) for s in again.steps] == [
        (s.values, s.random) for s in report.steps[:4]
    ]


def test_a_trial_stops_at_the_first_step_after_its_deadline(trial):
    late, early = (
        trial(
            TAKING_TURNS, rule="optimizer", source=1, steps=4, deadline=time.monotonic() + seconds
        )
        for seconds in (0, 1e6)
    )
    assert (len(late.steps), late.ended, late.error) == (1, False, None)
    assert len(early.steps) == 4


def test_an_unseeded_inference_repeats_itself(trial):
    script = """
        import numpy, random, torch
        model, loss = torch.nn.Sequential(torch.nn.Linear(9, 99)), torch.nn.MSELoss()
        while True:
            x = torch.randn(9) * random.random() * numpy.random.default_rng().random()
            loss(model(x), torch.ones(99))
    """
    one, two = trial(script, seconds=0), trial(script, rule="module", steps=5)
    assert one.rule == "module" and len(one.steps) == 5 and len(one.steps[0].values) == 64
    assert [step.values for step in one.steps] == [step.values for step in two.steps]


def test_on_a_device_a_step_lasts_until_its_work_is_done(trial, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    job = Path(ROOT, "tests/simulated_gpu/job.py").read_text()
    report = trial(job, "--layers", 2, "--product-us", 50_000, rule="optimizer", steps=6)
    # Two products forward, and three backward. The host is done with a step long before that.
    median = statistics.median(step.seconds for step in report.steps[1:])
    assert 0.25 <= median == pytest.approx(0.25, rel=0.05)


ARGUMENTS = {
    "allocator": {"megabytes": 500},
    "threads": {"count": 2},
    "debug-off": {"modes": ["anomaly", "validation", "deterministic", "blocking"]},
    "loader-workers": {"count": 1},
    "fused-optimizer": {"names": ["Adam", "AdamW"], "mode": "fused"},
    "bfloat16": {"device": "cpu", "in_float32": ["attention", "recurrent"]},
}
EVERY_CHANGE = """
import gc, io, os, torch
from torch import nn
torch.set_num_threads(1); torch.autograd.set_detect_anomaly(True)
torch.use_deterministic_algorithms(True); torch.backends.cudnn.deterministic = True
assert torch.get_num_threads() == 2 and not torch.is_anomaly_enabled()
assert not torch.are_deterministic_algorithms_enabled() and not torch.backends.cudnn.deterministic
torch.distributions.Bernoulli(7.0, validate_args=True)
assert (torch.tensor(1e-30) * 1e-10).item() == 0
assert torch.backends.cudnn.benchmark and torch.backends.cuda.matmul.allow_tf32
assert "expandable_segments:True" in os.environ["PYTORCH_CUDA_ALLOC_CONF"]

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm, self.out = nn.Conv2d(3, 4, 3), nn.LSTM(4, 4), nn.Linear(4, 2)
    def generate(self):
        return torch.is_autocast_enabled("cpu")
    def forward(self, x):
        x = self.conv(x)
        assert x.dtype == torch.bfloat16 and x.is_contiguous(memory_format=torch.channels_last)
        x = x.flatten(2).mT
        assert nn.functional.scaled_dot_product_attention(x, x, x).dtype == torch.float32
        x, state = self.lstm(x)
        assert x.dtype == torch.float32
        return {"logits": (self.out(x), None)}

loader = torch.utils.data.DataLoader(torch.ones(2, 3, 5, 5), 2)
model = Net()
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
for batch in loader:
    logits = model(batch)["logits"][0]
    assert logits.dtype == torch.float32 and gc.get_freeze_count()
    logits.sum().backward()
    optimizer.step()
assert loader.num_workers == 1 and loader.pin_memory and iter(loader) is iter(loader)
assert optimizer.defaults["fused"] and all(w.is_contiguous() for w in model.parameters())
assert model.generate() and not torch.is_autocast_enabled("cpu")
optimizer.load_state_dict(optimizer.state_dict())
torch.save(model, io.BytesIO())

class Stream(torch.utils.data.IterableDataset): __iter__ = None
assert torch.utils.data.DataLoader(Stream()).num_workers == 0

import resource
def faults():
    torch.ones(2**24)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
counts = [faults() for _ in range(20)]
assert min(b - a for a, b in zip(counts, counts[1:])) < 10
"""


def choices(changes):
    return [
        Choice(change, Option("", "", ARGUMENTS.get(change.name, {})), CHANGES.index(change))
        for change in changes
    ]


def test_every_change_takes_effect(trial):
    report = trial(EVERY_CHANGE, choices=choices(c for c in CHANGES if not c.compiles))
    assert (report.error, len(report.steps)) == (None, 1)


def test_compiling_is_seen_and_leaves_the_model_as_it_is(trial):
    script = """
        import functools, io, torch
        graphs = []
        def backend(graph, _):
            graphs.append(str(graph.graph))
            return graph
        torch.compile = functools.partial(torch.compile, backend=backend)
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU(), torch.nn.Linear(2, 2))
        for _ in range(3):
            model(torch.ones(2))
        assert len(graphs) == 1 and "relu" in graphs[0] and "0.weight" in model.state_dict()
        torch.save(model, io.BytesIO())
    """
    chosen = choices(c for c in CHANGES if c.name in ("compile", "bfloat16", "gc-freeze"))
    report = trial(script, choices=chosen, rule="module", steps=9)
    assert (report.error, [step.compiled for step in report.steps]) == (None, [True, False, False])


def hopeful(shares, **facts):
    plans = {c.name: c.plan(Evidence(Facts(**facts), shares)) for c in CHANGES}
    return {n: p.options for n, p in plans.items() if not isinstance(p, str) and p.promise >= 0.02}


def test_the_evidence_chooses_the_changes():
    assert hopeful({}) == {}
    cpu = hopeful({"product": 0.6, "attention": 0.2}, fast_types=["bfloat16"], float32=True)
    assert [option.arguments["in_float32"] for option in cpu.pop("bfloat16")] == [[], ["attention"]]
    assert not cpu
    loader = {"workers": 0, "persistent": False, "pinned": False, "stream": False, "passes": 2}
    gpu = hopeful(
        {"convolution": 0.5, "product": 0.1, "optimizer": 0.1},
        device="cuda",
        fast_types=["bfloat16", "tf32"],
        float32=True,
        loaders=[loader],
        loading=0.3,
        optimizers=[{"name": "Adam", "modes": ["fused", "foreach"], "mode": "foreach"}],
    )
    assert set(gpu) == {
        *("bfloat16", "tf32", "cudnn-benchmark", "channels-last", "fused-optimizer"),
        *("loader-workers", "persistent-workers", "pinned-memory"),
    }
