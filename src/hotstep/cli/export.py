"""`hotstep export`: convert a profile for another viewer."""

import argparse
import sys

from hotstep.api.loading import load
from hotstep.cli.output import check_output
from hotstep.errors import HotstepError
from hotstep.formats.exports import EXPORTS
from hotstep.model.notes import Topic, topic_of

_EXAMPLES = """
examples:
  hotstep export train.hotstep --to speedscope -o train.speedscope.json
  hotstep export trace.json.gz --to pprof -o trace.pb.gz
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats = "".join(f"  {name:<11} {purpose}\n" for name, purpose in EXPORTS.items())
    parser.epilog = f"formats:\n{formats}{_EXAMPLES}"
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a profile in any format, a folder of them, or -"
    )
    parser.add_argument(
        "--to", required=True, choices=EXPORTS, metavar="FORMAT", help="one of the formats below"
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the file to write")


def execute(arguments: argparse.Namespace) -> int:
    output = arguments.output
    check_output(output, arguments.paths, "export")
    profile = load(*arguments.paths)
    try:
        profile.export(output, to=arguments.to)
    except HotstepError as error:
        raise HotstepError(f"{' '.join(arguments.paths)}: {error}") from None
    for note in profile.data.notes:
        if topic_of(note) != Topic.OTHER_PROFILES:
            print("".join(filter(str.isprintable, f"note: {note}")), file=sys.stderr)
    return 0
