"""Each step gets 48 MB from the system and gives it back. With --healthy, glibc keeps it.

GLIBC_TUNABLES=glibc.malloc.tcache_count=0 hotstep run page_faults.py --healthy
"""

import ctypes
import sys

import torch
from torch import nn

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def main(healthy, steps=20):
    if healthy:  # as the advice's other two variables do
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
    model, states = nn.Linear(8, 12_000).requires_grad_(False), torch.randn(1000, 8)
    for _ in range(steps):
        scores = model(states)  # found here
        scores.amax(1)
        del scores


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
