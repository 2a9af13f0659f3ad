"""torch.compile does the same with and without a recording, and its work lands on its caller."""

import pytest
import torch
from torch import nn
from torch._dynamo.backends.debugging import aot_eager
from torch._dynamo.utils import counters

import hotstep
from tests.record.helpers import by, line_with, record
from tests.record.planting import spend


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        with hotstep.label("inside"):
            return self.linear(x).tanh()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Block(), Block()

    def forward(self, x):
        return self.second(self.first(x))  # both blocks


def train(forward, step, sizes=(2, 2, 2, 2)):
    losses = []
    for size in sizes:
        with hotstep.label("around"):
            loss = forward(torch.ones(size, 4)).square().sum()  # the model
        loss.backward()
        step()
        losses.append(loss.item())
    return losses


def transformer(backend):
    model = nn.Sequential(Block(), nn.TransformerEncoderLayer(4, 2, 8))
    optimizer = torch.optim.SGD(model.parameters())
    return torch.compile(model, backend=backend, fullgraph=True), optimizer.step


def compiled_optimizer(backend):
    model = Block()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.5)
    return model, torch.compile(lambda: optimizer.step(), backend=backend)


class Descent(torch.optim.Optimizer):
    """Unlike torch's own, it compiles without a graph break."""

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad, alpha=0.1)


def whole_optimizer(backend):
    model = Block()
    optimizer = Descent(model.parameters(), {})
    step = hotstep.label("decorated")(lambda: optimizer.step())
    return model, torch.compile(step, backend=backend, fullgraph=True)


def breaks_and_steps(backend):
    model = Block()
    optimizer = torch.optim.SGD(model.parameters())

    def forward(x):
        with hotstep.label("broken"):
            y = model(x)
            torch._dynamo.graph_break()
            hotstep.step()
            return y * 2

    return torch.compile(forward, backend=backend), optimizer.step


def observe(build, options):
    torch._dynamo.reset()
    counters.clear()
    torch.manual_seed(0)
    graphs, losses = [], []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return aot_eager(graph, inputs) if build is transformer else graph.forward

    forward, step = build(backend)

    def program():
        losses.extend(train(forward, step, (2,) * 6))

    profile = program() if options is None else record(program, **options)
    # Dynamo also counts frames that it dismisses at a glance, for holding no tensor.
    failed_frames = counters["frames"]["total"] - counters["frames"]["ok"]
    return (graphs, losses, failed_frames, counters["graph_break"].total()), profile


@pytest.mark.parametrize(
    "build", [transformer, compiled_optimizer, whole_optimizer, breaks_and_steps]
)
def test_graphs_and_losses_are_the_same_in_every_mode(build):
    expected, _ = observe(build, None)
    assert expected[0]
    for options in ({}, {"every": 2}, {"shapes": True, "memory": True}):
        found, profile = observe(build, options)
        assert found == expected, options
        assert profile.steps().run["steps"] == 6, options
        assert not [c for c in profile.summary().compilations if "/hotstep/record/" in c["file"]]


@pytest.mark.parametrize("explicit", [False, True])
def test_a_recording_that_starts_later_recompiles_nothing(explicit):
    model, optimizer_step = compiled_optimizer("eager")
    forward = torch.compile(model, backend="eager")

    def step():
        optimizer_step()
        if explicit:
            hotstep.step()

    train(forward, step)
    with torch._dynamo.config.patch(error_on_recompile=True):
        profile = record(lambda: train(forward, step, (2,) * 20), every=5, shapes=True)
        train(forward, step)
    assert (profile.data.compilations, profile.data.run.steps) == ([], 20)
    assert (profile.data.run.recorded_steps < 20) == explicit
    assert any("compiled optimizer" in note for note in profile.data.notes) != explicit


def costly(graph, inputs):
    """A backend that takes 1,000,000 to compile, 300 forward, 50,000 and then 7,000 backward."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func

    def compiler(compiling, running):
        def compile_graph(module, _inputs):
            spend(compiling)
            return make_boxed_func(lambda *given: spend(running) or module(*given))

        return compile_graph

    return aot_autograd(fw_compiler=compiler(10**6, 300), bw_compiler=compiler(50_000, 7000))(
        graph, inputs
    )


def whole(model):
    return torch.compile(model, backend=costly)


def in_place(model):
    model.compile(backend=costly)
    return model


def regional(model):
    in_place(model.first), in_place(model.second)
    return model


def method(model):
    model.forward = torch.compile(model.forward, backend=costly)
    return model


@pytest.mark.usefixtures("spend")
@pytest.mark.parametrize("compiled", [whole, in_place, regional, method])
def test_a_region_lands_on_its_module_and_compiling_stays_apart(compiled):
    model = Net()
    forward, optimizer = compiled(model), torch.optim.SGD(model.parameters())
    profile = record(lambda: train(forward, optimizer.step))
    regions, graphs = (2, 2) if compiled is regional else (1, 1)
    rows = by(profile.modules().rows, "path")
    assert {path.partition(".")[0] for path in rows} == {"Net"}
    expected = (4, 4 * 300 * regions, 4 * 7000 * regions)
    assert tuple(rows["Net"][key] for key in ("calls", "forward_ns", "backward_ns")) == expected
    assert rows["Net.first"]["forward_ns"] == (1200 if compiled is regional else None)
    line = line_with(profile, "# both blocks" if compiled is regional else "# the model")
    assert (line["forward_ns"], line["backward_ns"]) == expected[1:]

    (node,) = [row for row in profile.tree().rows if row["kind"] == "compile"]
    assert node["total_ns"] == 1_050_000 * graphs
    steps = profile.steps()
    assert [row["forward_ns"] for row in steps.rows] == [300 * regions] * 4
    assert [row["backward_ns"] for row in steps.rows] == [7000 * regions] * 4
    assert steps.run["samples"] == 8
    assert not [f for f in profile.data.deepest if "convert_frame" in profile.data.frames[f].file]


@pytest.mark.usefixtures("spend")
def test_a_compiled_function_has_a_line_and_invents_no_module_or_samples():
    weight = torch.ones(7, 4, requires_grad=True)
    forward = torch.compile(lambda x: weight @ x.t(), backend=costly)
    profile = record(lambda: train(forward, torch.optim.SGD([weight]).step))
    line = line_with(profile, "# the model")
    assert (line["forward_ns"], line["backward_ns"]) == (1200, 28_000)
    assert (profile.modules().rows, profile.steps().run["samples"]) == ([], None)


@pytest.mark.usefixtures("spend")
def test_labelled_functions_are_compiled_as_themselves_and_stay_in_sight():
    @torch.compile(backend=costly)
    @hotstep.label("one")
    def sine(x):
        return x.sin()

    @torch.compile(backend=costly)
    @hotstep.label("two")
    def cosine(x):
        return x.cos()

    def program():
        cosine(sine(torch.ones(2, requires_grad=True)))  # both functions

    profile = record(program)
    found = [(one.place.function, one.reason) for one in profile.data.compilations]
    assert found == [("sine", None), ("cosine", None)]
    assert line_with(profile, "# both functions")["forward_ns"] == 600
    assert {"aten::sin", "aten::cos"} <= by(profile.ops().rows, "name").keys()


@pytest.mark.parametrize("options", [{}, {"steps": ":2"}])
def test_recompilations_have_their_step_and_reason(options):
    model = Block()
    forward = torch.compile(model, backend="aot_eager", dynamic=False)
    optimizer = torch.optim.SGD(model.parameters())
    profile = record(lambda: train(forward, optimizer.step, (2, 2, 2, 3, 3)), **options)
    first, second = profile.summary().compilations
    assert (first["function"], first["file"], first["step"], first["reason"]) == (
        "forward",
        __file__,
        0,
        None,
    )
    assert second["step"] == 3
    assert "expected 2, actual 3" in second["reason"]
    assert profile.data.steps.warmup.tolist() == [1, 0, 0, 1, 0]


def test_the_limit_of_recompilations_is_noted():
    forward = torch.compile(lambda x: x + 1, backend="eager", dynamic=False)
    with torch._dynamo.config.patch(cache_size_limit=2):
        profile = record(lambda: [forward(torch.ones(size)) for size in range(2, 7)])
    assert len(profile.summary().compilations) == 2
    assert any("limit of recompilations" in note for note in profile.summary().notes)


def test_the_programs_own_graph_module_is_a_module():
    traced = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 4)))
    assert record(lambda: traced(torch.ones(2, 4))).modules().rows[0]["calls"] == 1
