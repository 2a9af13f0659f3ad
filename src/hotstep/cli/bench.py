"""`hotstep bench`: times variants of a statement against each other."""

import argparse
import contextlib
import os
import sys

from hotstep.api.benchmarking import BUDGET_S, bench
from hotstep.cli.output import add_format_argument, print_table

EXAMPLES = """\
examples:
  hotstep bench -s 'a = torch.randn(999, 999)' 'a.square()' 'a * a' 'a ** 2'
  hotstep bench -s 'a = torch.randn(512, 512, requires_grad=True)' --backward \\
      'a.norm()' 'a.square().sum().sqrt()'
  hotstep bench -s 'from model import old, new, x' 'old(x)' 'new(x)'

Results are checked against the first statement's. `torch` needs no import.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    add = parser.add_argument
    add("statements", metavar="STATEMENT", nargs="+", help="Python code; each is one variant")
    add("-s", "--setup", action="append", default=[], help="code to run once, first; repeatable")
    add(
        "--budget",
        metavar="SECONDS",
        type=float,
        default=BUDGET_S,
        help="stop after this long, even if the ranking has not settled (default: %(default)g)",
    )
    add("--cold-cache", action="store_true", help="empty the cache before every call")
    add("--backward", action="store_true", help="time each result's backward with its forward")
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    folder = os.getcwd()
    sys.path.insert(0, folder)  # as under `python -c`, so the set-up can import the user's code
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is the table's
            table = bench(
                arguments.statements,
                setup="\n".join(arguments.setup),
                budget=arguments.budget,
                cold_cache=arguments.cold_cache,
                backward=arguments.backward,
            )
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)
    print_table(table, arguments.format)
    return 0
