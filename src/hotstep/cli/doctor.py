"""`hotstep doctor`."""

import argparse
from collections.abc import Iterator

from hotstep.record.checkup import Check, checks

EXAMPLES = """\
examples:
  hotstep doctor
  hotstep doctor && sbatch job.sh  submit only if the collector works

It builds the collector if that has not been done, so run it once in a container
image or on a login node. Where there is a GPU, it takes about a minute more to
check device times and their cost; put its output in any bug report. The exit
status is 2 if a check fails.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES


def execute(arguments: argparse.Namespace) -> int:
    healthy = True
    for check in _all_checks():
        print(
            f"{'ok' if check.passed else 'FAILED':<7} {check.subject:<10} {check.detail}",
            flush=True,
        )
        healthy &= check.passed
    return 0 if healthy else 2


def _all_checks() -> Iterator[Check]:
    records_operators = False
    for check in checks():
        records_operators |= check.subject == "operators" and check.passed
        yield check
    if records_operators:
        from hotstep.api.gpu_checkup import gpu_checks

        yield from gpu_checks()
