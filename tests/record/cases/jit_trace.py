"""Warns of nothing that comes from hotstep."""

import torch

torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(1, 2))
