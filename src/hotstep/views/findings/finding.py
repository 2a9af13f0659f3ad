"""A row of the summary."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str  # the evidence
    advice: str
    file: str | None = None
    line: int | None = None
    module: str | None = None
    saving_ns: int | None = None  # over all the loop's steps, never for one
    saving_percent: float | None = None


def kind_for_people(kind: str) -> str:
    """Scripts depend on the released name."""
    return "slow-backward" if kind == "dear-backward" else kind
