"""Ranks wait for a sum that they need only later. With --healthy, they work meanwhile.

torchrun --standalone --nproc-per-node 2 -m hotstep run -o out/job.hotstep exposed_communication.py
hotstep show out
"""

import functools
import sys
import time

import torch
import torch.distributed as dist

import hotstep


@functools.cache
def seconds_a_sum():
    """So that the example is the same on a fast machine and on a slow one."""
    values, started = torch.zeros(4_000_000), time.perf_counter()
    for _ in range(10):
        dist.all_reduce(values)
    seconds = torch.tensor((time.perf_counter() - started) / 10)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def main(healthy, steps=12):
    statistics, seconds = torch.zeros(4_000_000), seconds_a_sum()
    for _ in range(steps):
        work = dist.all_reduce(statistics, async_op=healthy)  # found here
        time.sleep(2 * seconds)  # stands for a device at work
        if work:
            work.wait()
        hotstep.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    main(healthy="--healthy" in sys.argv)
    dist.destroy_process_group()
