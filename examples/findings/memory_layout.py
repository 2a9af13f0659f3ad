"""Convolutions reorder their tensors in every call. With --healthy, those are channels_last."""

import sys

import torch
from torch import nn


def block():
    return nn.Sequential(
        nn.Conv2d(24, 144, 1, bias=False),
        nn.Conv2d(144, 144, 3, padding=1, groups=144, bias=False),
        nn.BatchNorm2d(144),
        nn.Conv2d(144, 24, 1, bias=False),
    )


def main(healthy, steps=60):
    layout = torch.channels_last if healthy else torch.contiguous_format
    model = nn.Sequential(block(), block(), nn.AvgPool2d(16), nn.Flatten()).to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    images = torch.randn(8, 24, 16, 16).to(memory_format=layout)
    for _ in range(steps):
        optimizer.zero_grad()
        outputs = model(images)  # found here
        outputs.square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
