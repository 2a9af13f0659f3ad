"""One of two ranks on loopback: `python gloo_rank.py RANK FOLDER`. Writes FOLDER/HOW-PACE/."""

import os
import sys
import time
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

import hotstep

rank, folder = int(sys.argv[1]), Path(sys.argv[2])


@contextmanager
def traced(path, with_stack):
    with torch.profiler.profile(with_stack=with_stack) as run:
        yield
    run.export_chrome_trace(f"{path}.json")


@contextmanager
def recorded(path):
    with hotstep.profile() as recording:
        yield
    recording.result.save(f"{path}.hotstep")


WAYS = {
    "trace": partial(traced, with_stack=False),
    "stacks": partial(traced, with_stack=True),
    "recording": recorded,
}


def dawdle():
    time.sleep(0.08)


def train(model, optimizer, late):
    dist.barrier()  # profilers take unequal times to start
    for _ in range(5):
        loss = model(torch.ones(2, 4)).sum()
        time.sleep(0.04)
        if late:
            dawdle()
        loss.backward()
        optimizer.step()


os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
torch.set_num_threads(1)
store = (folder / "store").as_uri()
dist.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for how in sys.argv[3:] or WAYS:
    for pace in ("even", "late"):
        (folder / f"{how}-{pace}").mkdir(exist_ok=True)
        with WAYS[how](folder / f"{how}-{pace}" / f"rank{rank}"):
            train(model, optimizer, late=pace == "late" and rank == 1)
dist.destroy_process_group()
