"""What a change is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hotstep.tuning.evidence import Evidence

# How far a change may move the results, least first.
IDENTICAL, ROUNDING, LOWER_PRECISION = CLASSES = ("identical", "rounding", "lower-precision")


@dataclass(frozen=True)
class Option:
    """One way to make a change."""

    edit: str  # the same by hand
    site: str  # where: a key of Facts.sites
    arguments: dict[str, Any] = field(default_factory=dict)  # for `apply`
    is_fallback: bool = False  # tried only if the options before it fail


@dataclass(frozen=True)
class Plan:
    options: list[Option]
    promise: float  # the share of the loop that it might save, which orders the search
    evidence: str  # a clause, which says why a change with little promise was not tried


@dataclass(frozen=True)
class Change:
    name: str
    # Its source is copied into the launcher, and trials run that launcher. So it imports what it
    # needs, and may use only `Any` and runtime.around_models. It is called once torch is imported.
    apply: Callable[..., None]
    plan: Callable[[Evidence], Plan | str]  # or a clause on why it does not apply
    numerics: str = ROUNDING
    compiles: bool = False  # its trials are long, so it comes last and on top of the others
    builds_on: str = ""  # a change beside which it may gain though it does not alone
    moves_random: bool = False  # it draws the same random numbers, but for other elements
    caution: str = ""  # said if it is kept
