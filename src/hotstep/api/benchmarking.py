"""Times variants of one computation against each other."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from hotstep.api.recording import profile
from hotstep.api.table import Table
from hotstep.errors import HotstepError
from hotstep.timing.contest import contest
from hotstep.timing.variants import from_callable, from_statement, run_setup

Code = str | Callable[..., Any]
BUDGET_S = 3.0


def bench(
    variants: Mapping[str, Code] | Sequence[Code] | Code,
    *,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    setup: str = "",
    budget: float = BUDGET_S,
    cold_cache: bool = False,
    backward: bool = False,
) -> Table:
    """Times the variants in turn, ranks them, and checks their results against the first one's.

    A variant is a callable, which is given `args` and `kwargs`, or a statement, which sees the
    names in `kwargs` and those that the code in `setup` defines. Timing stops when the ranking is
    settled, or after `budget` seconds. `cold_cache` empties the cache before every call, and
    `backward` times each result's backward pass with its forward pass.
    """
    named, kwargs = _named(variants), kwargs or {}
    if not isinstance(args, tuple | list):
        raise HotstepError(f"args is a {type(args).__name__}; give a tuple, as in args=(x,)")
    if not (isinstance(budget, int | float) and 0 < budget < math.inf):
        raise HotstepError(f"the budget is {budget!r}; give a number of seconds above 0")
    namespace = run_setup(setup, [code for code in named.values() if isinstance(code, str)], kwargs)
    makers = {
        name: partial(from_statement, code, namespace)
        if isinstance(code, str)
        else partial(from_callable, name, code, args, kwargs)
        for name, code in named.items()
    }
    return Table(
        contest(makers, profile, budget_s=budget, cold_cache=cold_cache, backward=backward)
    )


def _named(variants: Mapping[str, Code] | Sequence[Code] | Code) -> dict[str, Code]:
    if isinstance(variants, Mapping):
        pairs = [(str(name), code) for name, code in variants.items()]
    else:
        codes: Any = variants if isinstance(variants, list | tuple) else [variants]
        pairs = [
            (
                code if isinstance(code, str) else getattr(code, "__name__", type(code).__name__),
                code,
            )
            for code in codes
        ]
    if not pairs:
        raise HotstepError("nothing to time; give one or more statements or callables")
    named: dict[str, Code] = {}
    for name, code in pairs:
        if not isinstance(code, str) and not callable(code):
            kind = type(code).__name__
            raise HotstepError(
                f"`{name}` is a {kind}; give a statement or a callable, not its result"
            )
        unique, count = name, 1
        while unique in named:
            count += 1
            unique = f"{name} #{count}"
        named[unique] = code
    return named
