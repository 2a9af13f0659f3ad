"""The `--format` flag, for every command that prints a table."""

import argparse
import sys
from typing import TYPE_CHECKING

from hotstep.render import FORMATS

if TYPE_CHECKING:
    from hotstep.api.table import Table


def add_format_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        choices=FORMATS,
        default="table",
        help="table fits a screen; the others have every row (default: table)",
    )


def print_table(table: "Table", format: str) -> None:
    table.print(format=format)
    if format == "csv":  # it has no place for notes, and they must not be lost
        from hotstep.render.cells import printable

        for note in table.notes:
            print(f"hotstep: {printable(note)}", file=sys.stderr)
