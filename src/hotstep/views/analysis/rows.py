"""Turns columns of numbers into rows of plain JSON values."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotstep.model.nodes import Measures
from hotstep.model.table import Column, Row, Table
from hotstep.views.analysis.attribution import Attribution

PROCESS = Column("process")
CALLS = Column("calls", "count")
SELF = Column("self_ns", "ns", "self")
TOTAL = Column("total_ns", "ns", "total")
DEVICE = Column("device_ns", "ns", "device")
FORWARD = Column("forward_ns", "ns", "forward")
BACKWARD = Column("backward_ns", "ns", "backward")
SAVED_BYTES = Column("saved_bytes", "bytes", "saved")
FLOPS = Column("flops", "flops", "FLOPs")
FLOP_RATE = Column("flops_per_s", "flops_per_s", "rate")
PLACE_KEYS = [Column("file", "path"), Column("line", "number")]
NODE_KEYS = [Column("depth", "number"), Column("kind"), Column("name"), *PLACE_KEYS]
_DECIMALS = {"percent": 3, "ratio": 4}


def whole(value: float) -> int | None:
    return round(float(value)) if math.isfinite(value) else None


def plain(values: NDArray[Any], column: Column) -> list[Any]:
    """Whole numbers as ints, and None for what was not measured."""
    if values.dtype == object:
        return list(values)
    known = np.isfinite(values)
    if column.unit in _DECIMALS:
        numbers = np.round(values, _DECIMALS[column.unit]).astype(object)
    elif (np.abs(values[known]) < 2.0**63).all():
        numbers = np.rint(np.where(known, values, 0)).astype(np.int64).astype(object)
        if column.unit == "count":  # for one step, a call in every fourth is 0.25
            partial = known & (np.abs(values - np.rint(values)) > 1e-6)
            numbers[partial] = np.round(values[partial], 6).tolist()
    else:
        numbers = np.array([whole(value) for value in values], object)
    numbers[~known] = None
    return list(numbers)


def tabulate(
    view: str,
    keys: list[Column],
    labels: list[Row],
    measures: dict[Column, NDArray[Any]],
    order: NDArray[Any] | None = None,
) -> Table:
    """A row for each label, with its entry of each measure. `order` picks and orders them."""
    order = np.arange(len(labels)) if order is None else order
    names = [column.key for column in measures]
    cells = zip(*(plain(values[order], column) for column, values in measures.items()), strict=True)
    rows = [
        labels[index] | dict(zip(names, values, strict=True))
        for index, values in zip(order.tolist(), cells, strict=True)
    ]
    marked = [PROCESS] if labels and PROCESS.key in labels[0] else []
    return Table(view, [*keys, *marked, *measures], rows)


def largest_first(*measures: Measures, keep: NDArray[np.bool_] | None = None) -> NDArray[np.intp]:
    """An order by the first measure, with ties settled by the next."""
    order = np.lexsort([-np.nan_to_num(measure) for measure in reversed(measures)])
    return order if keep is None else order[keep[order]]


def divide(part: Measures, by: Measures | float) -> Measures:
    """NaN where there is nothing to divide by."""
    return np.asarray(part / np.where(np.asarray(by) > 0, by, np.nan))


def is_measured(values: Measures) -> bool:
    return not np.isnan(values).all()


def flop_rate(
    attribution: Attribution, flops: Measures, host: Measures, device: Measures
) -> Measures:
    """Operations a second of the device's time where there is some, and else of the host's."""
    run = attribution.profile.run
    if run.device_steps and run.recorded_steps:
        device = device * run.recorded_steps / run.device_steps
    return divide(np.where(flops > 0, flops * 1e9, np.nan), np.where(device > 0, device, host))
