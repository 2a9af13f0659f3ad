"""A loss is summed one sample at a time. With --healthy, it is computed for all at once."""

import sys

import torch


def loss_by_sample(weight, inputs, targets):
    total = 0
    for sample, target in zip(inputs, targets, strict=True):  # found here
        error = torch.tanh(sample @ weight) - target
        total = total + error * error
    return total


def loss_at_once(weight, inputs, targets):
    error = torch.tanh(inputs @ weight) - targets
    return (error * error).sum()


def main(healthy, steps=30):
    weight = torch.zeros(8, requires_grad=True)
    inputs, targets = torch.randn(200, 8), torch.rand(200)
    optimizer = torch.optim.SGD([weight], lr=0.001)
    loss = loss_at_once if healthy else loss_by_sample
    for _ in range(steps):
        optimizer.zero_grad()
        loss(weight, inputs, targets).backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
