"""With an argument a step goes from 64 to 48 ms: six layers halve and one grows."""

import sys
import time

import torch


class Layer(torch.nn.Linear):
    def __init__(self, ms):
        super().__init__(2, 2)
        self.ms = ms

    def forward(self, x):
        time.sleep(self.ms / 1000)
        return super().forward(x)


costs = [5] * 6 + [18] if sys.argv[1:] else [10] * 6 + [4]
model = torch.nn.Sequential(*map(Layer, costs))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(30):
    model(torch.ones(2, 2)).sum().backward()
    optimizer.step()
