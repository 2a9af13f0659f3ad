"""A device for a CPU: real Kineto records the operators, and kernels are added to its trace."""

import itertools
import json
from pathlib import Path

from hotstep.record.probes.device import accelerator
from hotstep.record.writer import replay
from hotstep.record.writer.device import coverage, window

KERNEL_NS = {"aten::addmm": 700_000, "aten::mm": 300_000}


class PretendDevice:
    """Each of the operators above launches one kernel, as does each call of `launch_raw`."""

    def __init__(self, monkeypatch):
        self.windows, self.waits, self.raw_launches = [], 0, []
        self._read, self._correlations = window.read_window, itertools.count(1)
        monkeypatch.setattr(accelerator, "exists", lambda: True)
        monkeypatch.setattr(accelerator, "is_in_use", lambda: True)
        monkeypatch.setattr(accelerator, "is_capturing", lambda: False)
        monkeypatch.setattr(accelerator, "finish_work", self._wait)
        for reader in (coverage, replay):
            monkeypatch.setattr(reader, "read_window", self._read_with_kernels)

    def _wait(self):
        self.waits += 1

    def _read_with_kernels(self, saved):
        trace = json.loads(Path(saved.path).read_text())
        self._add_kernels(trace)
        Path(saved.path).write_text(json.dumps(trace))
        self.windows.append(self._read(saved))
        return self.windows[-1]

    def _add_kernels(self, trace):
        events = trace["traceEvents"]
        operators = [event for event in events if event.get("cat") == "cpu_op"]
        # At the very end of an operator none of its children is running.
        launches = [
            (e["ts"] + e["dur"] - 0.05, 0.02, f"{e['name']} kernel", KERNEL_NS[e["name"]])
            for e in operators
            if e["name"] in KERNEL_NS
        ]
        while operators and self.raw_launches:
            time = (self.raw_launches.pop() - trace["baseTimeNanoseconds"]) / 1000
            launches.append((time, 1, "raw kernel", 50_000))
        for time, duration, name, ns in launches:
            span = {"ph": "X", "ts": time, "args": {"correlation": next(self._correlations)}}
            host = {"pid": operators[0]["pid"], "tid": operators[0]["tid"], "dur": duration}
            events.append(span | host | {"cat": "cuda_runtime", "name": "cudaLaunchKernel"})
            events.append(
                span | {"cat": "kernel", "name": name, "pid": 0, "tid": 7, "dur": ns / 1e3}
            )
