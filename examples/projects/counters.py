"""Each project counts its own steps and samples, for `make test-projects` to compare."""

import json
import time
from itertools import pairwise


class Counters:
    def __init__(self):
        self.samples = 0
        self.step_ends = []

    def count_step(self, samples=0):
        self.samples += samples
        self.step_ends.append(time.perf_counter())

    def print(self, result):
        ends = self.step_ends
        seconds = [end - start for start, end in pairwise(ends)]
        found = {"steps": len(ends), "samples": self.samples, "result": result, "seconds": seconds}
        print("\ncounters", json.dumps(found))
