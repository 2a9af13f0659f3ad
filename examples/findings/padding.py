"""Sequences of 24 to 31 tokens are padded to 128. With --healthy, only to the longest."""

import sys

import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(100, 256), nn.Linear(256, 512), nn.ReLU())
        self.head = nn.Linear(512, 1)

    def forward(self, tokens, attention_mask):
        return self.head((self.layers(tokens) * attention_mask[..., None]).sum(1))


def main(healthy, steps=30):
    model, lengths = Classifier(), torch.arange(24, 32)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
    mask = (torch.arange(31 if healthy else 128) < lengths[:, None]).long()
    for _ in range(steps):
        optimizer.zero_grad()
        tokens = torch.randint(1, 100, mask.shape) * mask
        scores = model(tokens, attention_mask=mask)  # found here
        scores.square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
