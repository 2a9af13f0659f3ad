"""Tries speed-ups on an unchanged script."""

import math
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from hotstep.api.table import Table
from hotstep.errors import HotstepError
from hotstep.render.cells import encodable, printable
from hotstep.tuning import tuner
from hotstep.tuning.launcher import Program

PathLike = str | os.PathLike[str]
BUDGET_S = 300.0


def tune(
    script: PathLike,
    args: Iterable[PathLike] = (),
    *,
    module: bool = False,
    output: PathLike | None = None,
    budget: float = BUDGET_S,
    exact: bool = False,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    progress: bool = True,
) -> Table:
    """Runs the script many times, and writes a launcher with the changes that proved faster.

    With `module`, `script` is the name of a module, as for `python -m`. `exact` leaves out lower
    precision, and `only` and `skip` name changes. The table also has `speedup`, `low`, `high` and
    `output`. Progress goes to standard error.
    """
    if isinstance(args, str):
        raise HotstepError("args is one string; give a list, as in args=['--epochs', '1']")
    if not (isinstance(budget, int | float) and 0 < budget < math.inf):
        raise HotstepError(f"the budget is {budget!r}; give a number of seconds above 0")
    return Table(
        tuner.tune(
            Program(os.fspath(script), [str(argument) for argument in args], module),
            None if output is None else os.fspath(output),
            budget,
            exact=exact,
            only=_names(only),
            skip=_names(skip),
            say=_say if progress else lambda _: None,
        )
    )


def _names(given: str | Iterable[str]) -> list[str]:
    names = (
        name for text in ([given] if isinstance(given, str) else given) for name in text.split(",")
    )
    return [name.strip().replace("_", "-") for name in names if name.strip()]


def _say(text: str) -> None:
    with suppress(OSError):  # the terminal may have gone
        print(encodable(printable(text), sys.stderr), file=sys.stderr, flush=True)
