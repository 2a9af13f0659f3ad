"""Each step makes many containers, which set off collections. With --healthy, they seldom do."""

import gc
import sys

import torch
from torch import nn


def annotate(count):
    return [{"box": [index, index], "tags": [[], []]} for index in range(count)]  # found here


def main(healthy, steps=30):
    model = nn.Linear(16, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    if healthy:
        gc.freeze()
        gc.set_threshold(1_000_000)
    for _ in range(steps):
        annotations = annotate(15_000)
        optimizer.zero_grad()
        model(torch.full((8, 16), 1 / len(annotations))).square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
