"""On a CPU, calling operators takes longer than what they compute."""

from collections.abc import Iterator

import numpy as np

from hotstep.model.frames import Kind, Phase
from hotstep.model.units import duration
from hotstep.views.analysis.attribution import holds
from hotstep.views.analysis.causes import Cause
from hotstep.views.findings.finding import Finding
from hotstep.views.findings.span import Span

LEAST_SHARE = 0.4
FEWEST_OPERATORS, FEWEST_OPERATORS_A_STEP = 5000, 20
PYTHON_A_CALL_NS = 10_000  # more Python than this for each operator is doing something else
SAVED = 0.5  # as by twice the batch in half as many calls

_PARTICULAR = ("tiny-ops", "debug-mode", "slow-optimizer", "unused-graph")


def find(span: Span) -> Iterator[Finding]:
    operators = span.operators.sum()
    if span.attribution.has_device or operators < FEWEST_OPERATORS_A_STEP:
        return
    if not span.has_calls or span.in_all_steps(operators) < FEWEST_OPERATORS:
        return
    host_ns, nodes = span.causes.host_ns, span.nodes
    # A built-in that dispatches nothing, such as size(), is as much a part of it as its caller.
    function = nodes.nearest(~span.profile.is_kind(Kind.BUILTIN))
    dispatched = nodes.subtree_sums(span.operators)
    python_ns = host_ns[Cause.PYTHON] * holds(dispatched > 0, function)
    python_ns = np.minimum(python_ns, PYTHON_A_CALL_NS * dispatched[function])
    ns = (host_ns[Cause.DISPATCH] + python_ns) * (nodes.phase != Phase.DATA)
    unexplained_ns = ns.sum() - span.saved_by(*_PARTICULAR)
    if not span.is_worth(unexplained_ns, LEAST_SHARE):
        return
    yield span.finding(
        "dispatch-bound",
        f"Calling {operators:,.0f} operators, at {duration(ns.sum() / operators)} each,"
        f" takes {span.share(ns.sum())}. Their tensors are too small to matter.",
        "Do more in each call: a larger batch, or several inputs or environments at once."
        " torch.compile makes fewer calls.",
        span.lines.call_of_model(ns),
        module=span.module_of(ns),
        saving_ns=SAVED * unexplained_ns,
    )
