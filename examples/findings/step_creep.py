"""Each step goes over the losses of all the steps before. With --healthy, over the last three."""

import sys
import time

import torch
from torch import nn


def publish(history):
    time.sleep(0.0004 * len(history))  # found here


def main(healthy, steps=50):
    model = nn.Linear(16, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    history = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(torch.ones(8, 16)).square().mean()
        loss.backward()
        history.append(loss.item())
        publish(history[-3:] if healthy else history)
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
