"""Trains on the simulated GPU, and prints the true figures for a step after the first, as JSON."""

import argparse
import json
import os
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

from tests.simulated_gpu import gpu

parser = argparse.ArgumentParser(description=__doc__)
add = parser.add_argument
add("--steps", type=int, default=20)
add("--layers", type=int, default=8)
add("--product-us", type=int, default=2000, help="device time of a matrix product")
add("--accumulate", type=int, default=1, help="batches in a step")
add("--stall-ms", type=float, default=0, help="host time before each step")
add("--backward-ms", type=float, default=0, help="host time in one backward")
add("--item", action="store_true", help="read the loss in each step")
add("--pin", action="store_true", help="load through a worker and pinned memory")
add("--graph", action="store_true", help="capture a whole step, and replay it")
add("--assert-at", type=int, help="the step with a device-side assert")
add("--receive", action="store_true", help="post a receive that ends after the loop; needs ranks")
add("--cupti-us", type=int, default=0, help="cost of a call while CUPTI is attached")
options = parser.parse_args()


class SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        if options.backward_ms:
            time.sleep(options.backward_ms / 1000)
        return gradient


class Tail(nn.Module):
    def forward(self, x):
        return SlowBackward.apply(x)  # tail


is_rank = "RANK" in os.environ
if is_rank:
    torch.distributed.init_process_group(
        "gloo",
        os.environ.get("RENDEZVOUS"),
        **{name: int(os.environ[name.upper()]) for name in ("rank", "world_size")},
    )
gpu.initialize()
gpu.device.sim_product_ns(options.product_us * 1000)
gpu.device.sim_attached_ns(options.cupti_us * 1000)
layers = [part for _ in range(options.layers) for part in (nn.Linear(8, 8), nn.ReLU())]
model = nn.Sequential(*layers, Tail()).to("sim")
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, foreach=False)
batches = [torch.ones(32, 8).to("sim")] * options.steps
if options.pin:
    data = torch.ones(32 * options.steps, 8)
    batches = DataLoader(data, 32, num_workers=1, pin_memory=True, multiprocessing_context="fork")


def step(batch):
    optimizer.zero_grad()
    for _ in range(options.accumulate):
        loss = model(batch.to("sim", non_blocking=True)).sum()  # forward
        loss.backward()  # backward
    if is_rank:
        gpu.all_reduce()
    optimizer.step()
    return loss


if options.graph:
    for batch in batches[:3]:
        step(batch)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    loss = step(batches[0])
    graph.capture_end()

if options.receive:
    peer = 1 - torch.distributed.get_rank()
    message, gpu.state.receiving = torch.distributed.irecv(torch.ones(1), peer), True
for index, batch in enumerate(batches):
    if options.stall_ms:
        time.sleep(options.stall_ms / 1000)  # stall
    if index == options.assert_at:
        gpu.state.error = "CUDA error: device-side assert triggered"
        torch.cuda.synchronize()
    if options.graph:
        graph.replay()  # replay
    else:
        loss = step(batch)
    if index == 0:
        started_ns, busy_ns = gpu.device.sim_event_time(), gpu.device.sim_busy_ns()
    ended_ns = gpu.device.sim_event_time()
    if options.item:
        loss.item()  # read
if options.receive:
    torch.distributed.isend(torch.ones(1), peer).wait()
    gpu.state.receiving = not message.wait()
torch.cuda.synchronize()
truth = {
    "step_ns": (ended_ns - started_ns) / (options.steps - 1),
    "busy_ns": (gpu.device.sim_busy_ns() - busy_ns) / (options.steps - 1),
    "waits": gpu.state.waits,
    "faults": gpu.state.faults,
    "attached": bool(gpu.device.sim_attached()),
}
print(json.dumps(truth))
