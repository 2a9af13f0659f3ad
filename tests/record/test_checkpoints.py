"""Recomputation in every form of checkpoint, on a fake clock."""

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint import checkpoint_wrapper as wrappers
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from tests.record.helpers import line_with, record
from tests.record.planting import Cost, Costly, batch

pytestmark = [pytest.mark.usefixtures("spend"), pytest.mark.parametrize("reentrant", [True, False])]


class Net(nn.Module):
    def __init__(self, forward=lambda net, x: net.b(net.a(x))):
        super().__init__()
        self.run, self.a, self.b = forward, Costly(1, 10), Costly(100, 1000)

    def forward(self, x):
        return self.run(self, x)


def trained(model, forward=None):
    optimizer = torch.optim.SGD(model.parameters())

    def program():
        (forward or model)(batch()).sum().backward()
        optimizer.step()

    profile = record(program)
    assert (profile.steps().run["steps"], profile.steps().run["samples"]) == (1, 2)
    return profile


def times(profile):
    keys = "calls", "forward_ns", "recompute_ns", "backward_ns"
    return {row["path"]: tuple(row[key] for key in keys) for row in profile.modules().rows}


ONCE_AGAIN = {"Net": (1, 101, 101, 1010), "Net.a": (1, 1, 1, 10), "Net.b": (1, 100, 100, 1000)}


def test_a_whole_model(reentrant):
    model = Net()
    profile = trained(model, lambda x: checkpoint(model, x, use_reentrant=reentrant))
    assert times(profile) == ONCE_AGAIN


def test_nested_checkpoints(reentrant):
    def inner(net, x):
        return net.b(checkpoint(net.a, x, use_reentrant=reentrant))

    model = Net(lambda net, x: checkpoint(inner, net, x, use_reentrant=reentrant))
    found = times(trained(model))
    assert found == ONCE_AGAIN | {"Net": (1, 101, 102, 1010), "Net.a": (1, 1, 2, 10)}


def test_checkpoint_sequential(reentrant):
    model = nn.Sequential(Costly(1, 10), Costly(100, 1000))
    profile = trained(model, lambda x: checkpoint_sequential(model, 2, x, use_reentrant=reentrant))
    assert list(times(profile).values()) == [(0, 101, 1, 1010), (1, 1, 1, 10), (1, 100, 0, 1000)]


def test_checkpoint_wrappers(reentrant):
    model, kinds = Net(), wrappers.CheckpointImpl
    kind = kinds.REENTRANT if reentrant else kinds.NO_REENTRANT
    model.a, model.b = (wrappers.checkpoint_wrapper(part, kind) for part in (model.a, model.b))
    assert times(trained(model)) == ONCE_AGAIN


def plain(x):
    return Cost.apply(x, 7, 70)  # no module


def test_a_plain_function_is_recomputed_for_the_module_that_checkpointed_it(reentrant):
    model = Net()
    model.a = Net(lambda net, x: checkpoint(plain, x, use_reentrant=reentrant))
    profile = trained(model)
    found = times(profile)
    assert (found["Net.a"], found["Net"]) == ((1, 7, 7, 70), (1, 107, 7, 1070))
    row = line_with(profile, "# no module")
    assert (row["forward_ns"], row["backward_ns"]) == (7, 77)


def test_a_method_is_recomputed_for_its_module(reentrant):
    class Block(Net):
        def work(self, x):
            return plain(self.a(x))

        def forward(self, x):
            return self.b(checkpoint(self.work, x, use_reentrant=reentrant))

    found = times(trained(Block()))
    assert (found["Block"], found["Block.a"]) == ((1, 108, 8, 1080), (1, 1, 1, 10))


def test_a_closure_around_modules_is_recomputed_for_the_module_that_holds_it(reentrant):
    def forward(net, x):
        return checkpoint(lambda y: net.b(plain(net.a(y))), x, use_reentrant=reentrant)

    found = times(trained(Net(forward)))
    assert found == ONCE_AGAIN | {"Net": (1, 108, 108, 1080)}
