"""Prints the same number with and without hotstep, which must not read the batch."""

import collections

import torch


class Batch(collections.UserDict):
    def __getitem__(self, key):
        return self.data[key] + torch.randn_like(self.data[key])


class Net(torch.nn.Linear):
    def forward(self, batch):
        return super().forward(batch["x"])


torch.manual_seed(0)
print(Net(4, 1)(Batch(x=torch.ones(2, 4))).sum().item())
