"""What recording one call costs, so that it can be subtracted.

Costs are measured once a build, in a process of their own, because measuring them runs operators.
They are kept relative to a reference loop, which each recording times again as it goes: a cache may
be shared by machines of different speeds, and one machine's speed changes with its neighbours.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from hotstep.errors import HotstepError
from hotstep.model.frames import Kind
from hotstep.record.collector.build import CALIBRATION
from hotstep.record.collector.interface import Core, MeasuredCosts
from hotstep.record.spool import read_file
from hotstep.record.spool.records import Cost

COSTS_FILE = "costs.json"
WITH_SHAPES = "+shapes"
_LOOPS_BETWEEN_READINGS = 10_000


def reference_ticks(ticks: Callable[[], int]) -> int:
    def loop() -> int:
        started = ticks()
        # Inside C, so that its speed does not depend on what tracing does to bytecode.
        sum(map(hash, map(str, range(250))))
        return ticks() - started

    return min(loop() for _ in range(4))


def for_kinds(costs: MeasuredCosts, shapes: bool) -> dict[Kind, Cost]:
    names = {kind: kind.name for kind in Kind} | {Kind.LABEL: Kind.OPERATOR.name}
    return {
        kind: costs.get(name + WITH_SHAPES * shapes, costs[name])
        for kind, name in names.items()
        if name in costs
    }


class OverheadModel:
    """Keeps the collector's costs right for the machine's present speed."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.costs: dict[Kind, Cost] = {}
        self._readings, self._speeds, self._next_reading = 0, 0.0, 0

    @property
    def reference_loop(self) -> float:
        # The harmonic mean, because more calls are made while the machine is fast.
        return self._readings / self._speeds if self._readings else 0

    def add(self, costs: dict[Kind, Cost]) -> None:
        self.costs |= costs
        self._next_reading = 0
        self.read()

    def read(self) -> None:
        """Times the reference loop, unless that would take a noticeable share of the run."""
        ticks = self._core.ticks
        if ticks() < self._next_reading or not (unit := reference_ticks(ticks)):
            return
        self._next_reading = ticks() + unit * _LOOPS_BETWEEN_READINGS
        self._readings += 1
        self._speeds += 1 / unit
        for kind, cost in self.costs.items():
            self._core.set_cost(kind, round(cost.total * unit))


def calibrate(*folders: Path) -> None:
    """Measures the halves in `folders`, which also proves that they load, and saves in the last."""
    search_path = [str(Path(__file__).parents[3]), *map(os.path.abspath, sys.path[1:])]
    log = folders[-1] / "calibration.log"
    with open(log, "w") as output:
        status = subprocess.call(
            [sys.executable, "-P", str(CALIBRATION), *map(str, folders)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(search_path)},
        )
    if status:
        raise HotstepError(f"the collector failed its first trial (see {log}); please report it")


def read_costs(folder: Path) -> MeasuredCosts:
    saved = json.loads(read_file(str(folder / COSTS_FILE)))
    return {name: Cost(*cost) for name, cost in saved.items()}
