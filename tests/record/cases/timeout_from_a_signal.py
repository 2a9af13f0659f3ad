"""Prints "lost 0"."""

import random
import signal
import time

import torch


class Timeout(Exception):
    pass


def handler(*_):
    raise Timeout


def work():
    """Python 3.13 leaves a loop's jump outside the `try` around it."""
    started = time.time()
    while time.time() - started < 0.2:
        model(x)


signal.signal(signal.SIGALRM, handler)
model, x, lost = torch.nn.Linear(8, 8), torch.ones(4, 8), 0
for _ in range(200):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.002, 0.004))
        work()
        lost += 1
    except Timeout:
        pass
print("lost", lost)
