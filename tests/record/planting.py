"""Modules whose costs on the fake clock are known."""

import torch
from torch import nn

from hotstep.record.collector import native


def spend(nanoseconds):
    native.load_core()[0].advance_fake_clock(nanoseconds)


class Cost(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, forward, backward, second=0):
        ctx.costs = backward, second
        ctx.save_for_backward(x)
        spend(forward)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        backward, second = ctx.costs
        return Cost.apply(gradient * x if second else gradient, backward, second), None, None, None


class Costly(nn.Module):
    def __init__(self, forward, backward, second=0):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))
        self.costs = forward, backward, second

    def forward(self, x):
        return Cost.apply(x * self.weight, *self.costs)


def batch(size=2):
    return torch.ones(size, 4, requires_grad=True)
