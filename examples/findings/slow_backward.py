"""Backward of each `sequence[time]` fills a whole sequence. With --healthy, it is split once."""

import sys

import torch
from torch import nn


def by_index(sequence):
    return [sequence[time] for time in range(len(sequence))]  # found here


def main(healthy, steps=12):
    embed, mix = nn.Linear(4, 256), nn.Linear(256, 256)
    optimizer = torch.optim.SGD([*embed.parameters(), *mix.parameters()], lr=0.001)
    inputs = torch.randn(96, 32, 4)
    split = torch.unbind if healthy else by_index
    for _ in range(steps):
        state = torch.zeros(32, 256)
        for piece in split(embed(inputs)):
            state = state + torch.tanh(piece + mix(state))
        optimizer.zero_grad()
        state.square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
