"""Large products in float32. With --healthy, they are in bfloat16. The CPU must be fast at that."""

import sys

import torch
from torch import nn


def main(healthy, steps=20):
    model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 512))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(512, 512)
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=healthy):
            outputs = model(inputs)  # found here
        outputs.float().square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
