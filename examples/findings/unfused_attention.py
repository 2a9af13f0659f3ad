"""Attention is spelt out. With --healthy, it is one fused operator."""

import sys

import torch
from torch import nn


def spelt_out(query, key, value):
    scores = torch.einsum("bhld,bhsd->bhls", query, key) / query.shape[-1] ** 0.5
    weights = scores.softmax(-1)  # found here
    return weights @ value


def main(healthy, steps=15):
    project = nn.Linear(16, 3 * 4 * 16)
    optimizer = torch.optim.SGD(project.parameters(), lr=0.01)
    attend = nn.functional.scaled_dot_product_attention if healthy else spelt_out
    inputs = torch.randn(2, 512, 16)
    for _ in range(steps):
        optimizer.zero_grad()
        query, key, value = project(inputs).view(2, 512, 3, 4, 16).permute(2, 0, 3, 1, 4)
        attend(query, key, value).square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
