"""Anomaly detection was left on. With --healthy, it is off."""

import sys

import torch
from torch import nn


def main(healthy, steps=30):
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(8)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(64, 64)
    with torch.autograd.set_detect_anomaly(not healthy):
        for _ in range(steps):
            optimizer.zero_grad()
            outputs = model(inputs)  # found here
            outputs.square().mean().backward()
            optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
