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
from typing import NamedTuple

from hotstep.errors import HotstepError
from hotstep.model.frames import Kind

COSTS_FILE = "costs.json"
WITH_SHAPES = "+shapes"
_LOOPS_BETWEEN_READINGS = 3000


class Cost(NamedTuple):
    inside: float  # falls between the call's own start and end
    outside: float  # falls to its caller

    @property
    def total(self) -> float:
        return self.inside + self.outside


# By the name of a Kind, in units of the reference loop.
Costs = dict[str, Cost]


def reference_ticks(ticks: Callable[[], int]) -> int:
    def loop() -> int:
        started = ticks()
        # Inside C, so that its speed does not depend on what tracing does to bytecode.
        sum(map(hash, map(str, range(250))))
        return ticks() - started

    return min(loop() for _ in range(4))


def for_kinds(costs: Costs, shapes: bool) -> dict[Kind, Cost]:
    names = {kind: kind.name for kind in Kind} | {Kind.LABEL: Kind.OPERATOR.name}
    return {
        kind: costs.get(name + WITH_SHAPES * shapes, costs[name])
        for kind, name in names.items()
        if name in costs
    }


class Gauge:
    """The costs in ticks, at the machine's present speed."""

    def __init__(self, ticks: Callable[[], int], apply: Callable[[Kind, int], None]) -> None:
        self._ticks, self._apply = ticks, apply
        self._costs: dict[Kind, Cost] = {}
        self._readings, self._speeds, self._next_reading = 0, 0.0, 0

    def add(self, costs: dict[Kind, Cost]) -> None:
        self._costs |= costs
        self._next_reading = 0
        self.read()

    def read(self) -> None:
        """Times the reference loop, unless that would take a noticeable share of the run."""
        if self._ticks() < self._next_reading or not (unit := reference_ticks(self._ticks)):
            return
        self._next_reading = self._ticks() + unit * _LOOPS_BETWEEN_READINGS
        self._readings += 1
        self._speeds += 1 / unit
        for kind, cost in self._costs.items():
            self._apply(kind, round(cost.total * unit))

    def mean_costs(self) -> dict[Kind, Cost]:
        # The harmonic mean, because more calls are made while the machine is fast.
        unit = self._readings / self._speeds if self._readings else 0
        return {kind: Cost(*(part * unit for part in cost)) for kind, cost in self._costs.items()}


def calibrate(*folders: Path) -> None:
    """Measures the halves in `folders`, which also proves that they load, and saves in the last."""
    script = Path(__file__).with_name("calibration.py")
    search_path = [str(Path(__file__).parents[2]), *map(os.path.abspath, sys.path[1:])]
    log = folders[-1] / "calibration.log"
    with open(log, "w") as output:
        status = subprocess.call(
            [sys.executable, "-P", str(script), *map(str, folders)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(search_path)},
        )
    if status:
        raise HotstepError(f"the collector failed its first trial (see {log}); please report it")


def read(folder: Path) -> Costs:
    try:
        saved = json.loads((folder / COSTS_FILE).read_text())
        return {name: Cost(*cost) for name, cost in saved.items()}
    except (OSError, ValueError, TypeError):
        raise HotstepError(f"{folder} is damaged; delete it, and it is built again") from None
