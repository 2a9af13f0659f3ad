"""AdamW goes over each weight many times. With --healthy, it is fused."""

import sys

import torch
from torch import nn


def main(healthy, steps=60):
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(12)))
    optimizer = torch.optim.AdamW(model.parameters(), fused=healthy)
    inputs = torch.randn(8, 256)
    for _ in range(steps):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()  # found here


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
