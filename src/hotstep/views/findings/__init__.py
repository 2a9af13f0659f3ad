"""What to fix. To add a finding, write a module with `find(span)` and name it in FINDINGS."""

from importlib import import_module

from hotstep.views.findings.finding import Finding
from hotstep.views.findings.span import Span

# Modules of this package. Each has `find(span: Span) -> Iterable[Finding]`.
FINDINGS = (
    "input_bound",
    "tiny_ops",
    "unused_graph",
    "garbage_collection",
    "dear_backward",
    "device_sync",
    "recompiles",
    "straggler",
    "step_creep",
    "deep_stack",
)


def find_all(span: Span) -> list[Finding]:
    """The largest saving first."""
    modules = (import_module(f"{__name__}.{name}") for name in FINDINGS)
    found: list[Finding] = [finding for module in modules for finding in module.find(span)]
    return sorted(found, key=lambda finding: -(finding.saving_ns or 0))
