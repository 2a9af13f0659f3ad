"""Ranks wait for a sum that they need only later. With --healthy, they work meanwhile.

torchrun --standalone --nproc-per-node 2 -m hotstep run -o out/job.hotstep exposed_communication.py
hotstep show out
"""

import sys
import time

import torch
import torch.distributed as dist

import hotstep


def main(healthy, steps=12):
    statistics = torch.zeros(12_000_000)
    for _ in range(steps):
        work = dist.all_reduce(statistics, async_op=healthy)  # found here
        time.sleep(0.05)  # stands for a device at work
        if work:
            work.wait()
        hotstep.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    main(healthy="--healthy" in sys.argv)
    dist.destroy_process_group()
