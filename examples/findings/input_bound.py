"""Each sample takes 2 ms to read. With --healthy, workers read while the model trains."""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Pictures(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(0.002)  # found here
        return torch.full((16,), index / self.count)


def main(healthy, steps=40):
    model = nn.Linear(16, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in DataLoader(Pictures(8 * steps), batch_size=8, num_workers=2 if healthy else 0):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        time.sleep(0.03)  # stands for a device at work
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
