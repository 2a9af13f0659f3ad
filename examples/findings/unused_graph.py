"""A teacher's answers are used as constants, but build a graph. With --healthy, they build none."""

import sys

import torch
from torch import nn


def main(healthy, steps=100):
    teacher = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(100)))
    student = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(student.parameters(), lr=0.01)
    inputs = torch.randn(4, 8)
    for _ in range(steps):
        with torch.set_grad_enabled(not healthy):
            targets = teacher(inputs)  # found here
        optimizer.zero_grad()
        nn.functional.mse_loss(student(inputs), targets.detach()).backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
