"""Walks in a graph are counted by a product of integers. With --healthy, it is one of floats."""

import sys

import torch

import hotstep


def main(healthy, steps=20):
    for _ in range(steps):
        edges = (torch.rand(256, 256) < 0.1).to(torch.float32 if healthy else torch.int64)
        walks = edges @ edges  # found here
        walks.max()
        hotstep.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
