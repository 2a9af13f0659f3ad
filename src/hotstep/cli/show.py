"""`hotstep show`: prints a view of a profile."""

import argparse

from hotstep import views
from hotstep.api.loading import load
from hotstep.cli.output import add_format_argument, print_table

EXAMPLES = """\
examples:
  hotstep show train.hotstep                       the summary
  hotstep show train.hotstep --by modules          forward and backward times
  hotstep show train.hotstep --by classes --per-step
  hotstep show train.hotstep --by lines --own src  only the lines under src/
  hotstep show train.hotstep --by ops --stack 5    who called each operator
  hotstep show train.hotstep --by functions --sort cumtime --limit 40
  hotstep show train.hotstep --focus Net.forward   its callers and callees
  hotstep show trace.json.gz --by kernels --format csv
  hotstep show 'ticket.txt#2'                      the second table in a text
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listed = "".join(f"  {name:<10} {purpose}\n" for name, purpose in views.VIEWS.items())
    parser.epilog = f"views:\n{listed}\n{EXAMPLES}"
    add = parser.add_argument
    add("paths", metavar="PATH", nargs="+", help="a profile, a folder of them, or - for stdin")
    add("--by", metavar="VIEW", help="one of the views below (default: summary)")
    add("--sort", metavar="COLUMN", help="a column of the JSON, or a sort order of cProfile's")
    add("--limit", metavar="N", type=_whole_number, help="keep the first N rows")
    add("--filter", metavar="TEXT", help="keep the rows that contain TEXT, in either case")
    add("--stack", metavar="N", type=_whole_number, help="ops: split by N source frames")
    add("--shapes", action="store_true", help="ops: split by the shapes of the inputs")
    add("--own", metavar="PATH", action="append", help="only code under PATH is yours; repeatable")
    add("--focus", metavar="FUNCTION", help="tree: show its callers and callees")
    add("--raw", action="store_true", help="times as measured, with hotstep's overhead in them")
    add("--per-step", action="store_true", help="one step after warm-up, as the summary gives")
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    name = arguments.by or _implied_view(arguments)
    views.check_name(name)  # before a long read
    flags = ("sort", "limit", "filter", "stack", "shapes", "own", "focus", "raw", "per_step")
    table = load(*arguments.paths).view(name, **{flag: getattr(arguments, flag) for flag in flags})
    print_table(table, arguments.format)
    return 0


def _implied_view(arguments: argparse.Namespace) -> str:
    implied = (view for flag, view in views.VIEW_FOR_OPTION.items() if getattr(arguments, flag))
    return next(implied, "summary")


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)
