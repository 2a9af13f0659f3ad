"""The FLOPs of the collector's nodes, from the inputs that native/inputs.h described."""

import numpy as np
from numpy.typing import NDArray

from hotstep.model.flops import FORMULAS, Inputs, count_flops
from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE, Measures
from hotstep.record.writer.capture import Capture


def shapes_in(inputs: str) -> str:
    return inputs.partition("\t")[0]


def flops_of_nodes(capture: Capture, levels: list[NDArray[np.intp]]) -> tuple[Measures, list[str]]:
    raw, names = capture.nodes, [symbol.name for symbol in capture.symbols]
    has_formula = np.array([name in FORMULAS for name in names], bool)[raw["symbol"]]
    chosen = np.flatnonzero(has_formula & (raw["kind"] == Kind.OPERATOR))
    texts = [*capture.inputs, ""]  # the last is for inputs that were dropped
    numbers: dict[Inputs, int] = {}
    which = np.full(len(raw), NONE)
    which[chosen] = [
        numbers.setdefault(Inputs(names[symbol], *texts[detail].split("\t")), len(numbers))
        for symbol, detail in raw[["symbol", "detail"]][chosen].tolist()
    ]
    return count_flops(raw["parent"].astype(np.int32), levels, raw["calls"], which, list(numbers))
