"""A compiled function is given a new string in each step. With --healthy, it is given the same."""

import sys

import torch


@torch.compile(backend="eager")  # found here
def predict(weight, inputs, name):
    return (inputs @ weight).tanh() * len(name)


def main(healthy, steps=7):
    weight = torch.zeros(8, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.01)
    for step in range(steps):
        optimizer.zero_grad()
        predict(weight, torch.ones(4, 8), "run" if healthy else f"run {step}").sum().backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
