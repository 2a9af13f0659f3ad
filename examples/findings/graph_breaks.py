"""A branch on a tensor's value, in a loop, makes torch.compile give up on the whole function.
With --healthy, torch.where takes its place."""

import sys

import torch


def refine(x, healthy):
    for _ in range(4):
        x = (x.sin() * 1.5 + x.cos() * 0.5).clamp(-2, 2) * 0.9 + 0.1
        if healthy:
            x = torch.where(x.mean() > 10, x / 2, x)
        elif x.mean() > 10:  # found here
            x = x / 2
    return x


def main(healthy, steps=200, backend="inductor"):
    compiled = torch.compile(refine, backend=backend)
    weight = torch.ones(256, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        compiled(weight, healthy).sum().backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
