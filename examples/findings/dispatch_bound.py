"""A small model learns from one sample at a time. With --healthy, it takes 300 at once."""

import sys

import torch
from torch import nn


def main(healthy, steps=600):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(48, 48), nn.Tanh()) for _ in range(6)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in torch.randn(steps, 48).split(300 if healthy else 1):
        optimizer.zero_grad()
        outputs = model(batch)  # found here
        outputs.square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
