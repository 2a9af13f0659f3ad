"""`hotstep doctor`."""

import argparse

from hotstep.record.checkup import checks

EXAMPLES = """\
examples:
  hotstep doctor
  hotstep doctor && sbatch job.sh  submit only if the collector works

It builds the collector if that has not been done, so run it once in a container
image or on a login node. The exit status is 2 if the native collector cannot
record here.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES


def execute(arguments: argparse.Namespace) -> int:
    healthy = True
    for check in checks():
        print(
            f"{'ok' if check.passed else 'FAILED':<7} {check.subject:<10} {check.detail}",
            flush=True,
        )
        healthy &= check.passed
    return 0 if healthy else 2
