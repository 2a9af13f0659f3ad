"""Modules' paths and times, on a fake clock."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.record.helpers import by, line_with, record
from tests.record.planting import Cost, Costly, batch

pytestmark = pytest.mark.usefixtures("spend")


class Net(nn.Module):
    def __init__(self, forward=None, **children):
        super().__init__()
        self.run = forward
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, *arguments, **keywords):
        return self.run(self, *arguments, **keywords)


def trained(model, *arguments, **keywords):
    return record(lambda: model(*arguments, **keywords).sum().backward())


def times(profile):
    rows = profile.modules().rows
    return {r["path"]: (r["calls"], r["forward_ns"], r["backward_ns"]) for r in rows}


def test_a_shared_module_has_one_row_under_its_first_name():
    shared = Costly(3, 5)
    model = Net(lambda net, x: net.second(net.first(x)), first=shared, second=shared)
    assert times(trained(model, batch())) == {"Net": (1, 6, 10), "Net.first": (2, 6, 10)}


def test_tied_weights_count_once_and_all_backward_has_a_module():
    model = Net(lambda net, x: net.b(net.a(x)), a=Costly(1, 2), b=Costly(10, 20))
    model.b.weight = model.a.weight
    model.a.weight.register_hook(lambda gradient: Cost.apply(gradient, 100, 0))
    profile = trained(model, batch())
    assert times(profile) == {"Net": (1, 11, 122), "Net.a": (1, 1, 102), "Net.b": (1, 10, 20)}
    assert profile.modules().rows[0]["parameters"] == 4


def test_a_module_dict_is_the_sum_of_its_children():
    heads = nn.ModuleDict({"x": Costly(1, 2), "y": Costly(10, 20), "unused": Costly(7, 7)})
    model = Net(lambda net, x: net.heads["x"](x) + net.heads["y"](x), heads=heads)
    found = times(trained(model, batch()))
    assert (found["Net.heads"][1:], found["Net.heads.y"]) == ((11, 22), (1, 10, 20))
    assert found["Net.heads.unused"] == (0, 0, 0)


def test_keyword_inputs_give_samples():
    model = Net(lambda net, *, flag, inputs: net.a(inputs["ids"][0]), a=Costly(6, 12))
    profile = trained(model, flag=True, inputs={"ids": [batch(3)]})
    row = by(profile.modules().rows, "path")["Net.a"]
    assert (row["forward_ns_per_sample"], row["backward_ns_per_sample"]) == (2, 4)


def test_in_place_operators_keep_their_module():
    model = nn.Sequential(Costly(1, 2), nn.ReLU(inplace=True), Costly(10, 20))
    profile = trained(model, batch())
    assert times(profile)["Sequential.0"] == (1, 1, 2)
    rows = by(profile.ops(stack=2).rows, "name")
    assert rows["ReluBackward0"]["stack"][1]["function"] == "ReLU.forward"


def test_a_custom_function_outside_modules_has_a_line_and_no_module():
    model = Costly(1, 2)

    def program():
        Cost.apply(model(batch()), 10, 20).sum().backward()  # the loss

    profile = record(program)
    assert times(profile)["Costly"] == (1, 1, 2)
    row = line_with(profile, "# the loss")
    assert (row["forward_ns"], row["backward_ns"]) == (10, 20)


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputation_is_neither_forward_nor_backward(reentrant):
    model = Net(lambda net, x: checkpoint(net.a, x, use_reentrant=reentrant), a=Costly(3, 50))
    profile = trained(model, batch())
    assert times(profile) == {"Net": (1, 3, 50), "Net.a": (1, 3, 50)}
    assert [row["recompute_ns"] for row in profile.modules().rows] == [3, 3]
    assert (profile.steps().run["steps"], profile.steps().run["samples"]) == (1, 2)


def test_double_backward_goes_to_the_forward_module():
    model, x = Net(lambda net, x: net.a(x), a=Costly(1, 10, second=100)), batch()

    def program():
        (gradient,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        gradient.sum().backward()

    assert times(record(program))["Net.a"] == (1, 1, 110)


def test_the_root_is_the_owner_even_if_it_never_runs_and_is_gone():
    def program():
        model = Net(encoder=Costly(1, 2), decoder=Costly(10, 20))
        model.decoder(model.encoder(batch())).sum().backward()

    assert times(record(program)) == {
        "Net": (0, 11, 22),
        "Net.encoder": (1, 1, 2),
        "Net.decoder": (1, 10, 20),
    }


def test_a_method_that_runs_operators_counts_and_construction_does_not():
    class Coder(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(Cost.apply(torch.ones(4), 1000, 0))

        def encode(self, x):
            return Cost.apply(x * self.weight, 4, 9)

    assert times(record(lambda: Coder().encode(batch()).sum().backward())) == {"Coder": (1, 4, 9)}


def test_parameters_are_counted_as_they_are_once_the_model_runs():
    class Loaded(Net):
        def describe(self):
            return self.a.weight.sum()

    def program():
        model = Loaded(lambda net, x: net.lazy(net.b(net.a(x))), a=Costly(0, 0), b=Costly(0, 0))
        model.lazy = nn.LazyLinear(1, bias=False)
        model.describe()
        model.b.weight = model.a.weight
        model(batch()), model(batch())

    assert record(program).modules().rows[0]["parameters"] == 8


@pytest.mark.filterwarnings("ignore")
def test_modules_inside_torchscript_are_unknown_and_not_zero():
    model = torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.ReLU()))
    calls = {path: row[0] for path, row in times(record(lambda: model(batch()))).items()}
    assert calls == {"Sequential": 1, "Sequential.0": None, "Sequential.1": None}


def test_two_roots_of_one_class_are_numbered():
    first, second = Costly(1, 0), Costly(2, 0)
    found = times(record(lambda: second(first(batch()))))
    assert {path: row[1] for path, row in found.items()} == {"Costly": 1, "Costly#2": 2}


def test_a_module_made_for_each_call_has_one_row():
    def program():
        for _ in range(50):
            nn.MSELoss()(batch(), batch())

    assert {path: row[0] for path, row in times(record(program)).items()} == {"MSELoss": 50}


def test_a_slice_of_a_sequential_does_not_rename_its_modules():
    model = Net(lambda net, x: net.layers[1:](x), layers=nn.Sequential(Costly(1, 0), Costly(5, 0)))
    found = times(record(lambda: [model(batch()) for _ in range(20)]))
    assert found["Net.layers.1"][:2] == (20, 100)
    assert len(found) <= 5


def test_nested_modules_are_not_folded_as_recursion():
    model = Costly(1, 0)
    for _ in range(12):
        model = nn.Sequential(model, Costly(1, 0))
    found = times(record(lambda: model(batch())))
    assert [found["Sequential" + ".0" * depth][1] for depth in range(13)] == [*range(13, 0, -1)]
