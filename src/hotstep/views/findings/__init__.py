"""What to fix. To add a finding, write a module with `find(whose)` and name it in FINDINGS."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module

from hotstep.views.attribution import Attribution

# Modules of this package. Each has `find(whose: Attribution) -> Iterable[Finding]`.
FINDINGS: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    """A row of the summary."""

    kind: str
    message: str  # the evidence
    advice: str
    file: str | None = None
    line: int | None = None
    module: str | None = None
    saving_ns: int | None = None


def find_all(whose: Attribution) -> list[Finding]:
    """The largest saving first."""
    found: Iterable[Finding] = (
        finding for name in FINDINGS for finding in import_module(f"{__name__}.{name}").find(whose)
    )
    return sorted(found, key=lambda finding: -(finding.saving_ns or 0))
