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
    saving_ns: int | None = None  # over the whole Span, never for one step
    saving_percent: float | None = None
