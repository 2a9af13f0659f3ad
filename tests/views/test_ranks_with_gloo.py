"""Two real DDP ranks, through torch.profiler and through the recorder."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import hotstep

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("job"), Path(__file__).with_name("gloo_rank.py")
    ranks = [subprocess.Popen([sys.executable, script, str(rank), folder]) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


def test_the_rank_that_sleeps_is_the_straggler_and_otherwise_neither(folder):
    for how in ("trace", "stacks", "recording"):
        even, late = (hotstep.load(folder / f"{how}-{pace}").ranks() for pace in ("even", "late"))
        assert [row["straggler"] for row in even.rows] == [False, False], str(even)
        assert [row["straggler"] for row in late.rows] == [False, True], str(late)
        assert ("dawdle" in late.notes[0]) == (how != "trace")
