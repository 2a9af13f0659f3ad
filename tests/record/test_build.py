"""Building the collector, and its cache."""

import os
import shutil
import subprocess
import sys

import pytest

import hotstep
from hotstep.record.collector import build, cache, native
from tests.record.helpers import python, run, write


def test_the_collector_builds_without_a_warning():
    import torch  # noqa: F401

    for _, folder in (native.load_core(), native.load_torch_half()):
        log = (folder / "build.log").read_text()
        assert "-Wall" in log and "warning" not in log


def test_eight_ranks_with_an_empty_cache_build_once(tmp_path):
    # A compiler that copies the collector that is already built, and counts its calls.
    hotstep.profile()(int)()
    built = cache.entry(f"{build.CORE}-{build._fingerprint('')}") / f"{build.CORE}.so"
    script = (
        f'#!/bin/sh\nfor last; do :; done\necho "$last" >> {tmp_path}/calls\ncp {built} "$last"\n'
    )
    write(tmp_path, "compiler", script).chmod(0o755)
    write(tmp_path, "job.py", "")
    variables = {**os.environ, "CXX": str(tmp_path / "compiler"), "WORLD_SIZE": "8"}
    variables |= dict.fromkeys(("HOTSTEP_CACHE", "TMPDIR"), str(tmp_path))
    command = [sys.executable, "-m", "hotstep", "run", "job.py"]
    ranks = [
        subprocess.Popen(command, cwd=tmp_path, env=variables | {"RANK": str(rank)})
        for rank in range(8)
    ]
    assert [rank.wait() for rank in ranks] == [0] * 8
    assert (tmp_path / "calls").read_text().count(".so\n") == 1
    assert sorted(path.name for path in tmp_path.glob("*.hotstep")) == [
        f"job.rank{rank}.hotstep" for rank in range(8)
    ]


@pytest.mark.parametrize("damaged", ["*.so", "costs.json", "checksums"])
def test_a_damaged_library_is_built_again(tmp_path, damaged):
    built = native.load_core()[1]
    shutil.copytree(built, tmp_path / "cache" / built.name)
    (file,) = (tmp_path / "cache" / built.name).glob(damaged)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    script = f'#!/bin/sh\nfor last; do :; done\ncp {built / build.CORE}.so "$last"\n'
    write(tmp_path, "compiler", script).chmod(0o755)
    write(tmp_path, "job.py", "print('ran')")
    ours = run(tmp_path, "job.py", HOTSTEP_CACHE="cache", CXX=str(tmp_path / "compiler"))
    assert (ours.returncode, ours.stdout, ours.stderr.count("building")) == (0, "ran\n", 1)
    assert hotstep.load(tmp_path / "job.hotstep").data.run.collector == "native"


def test_a_free_threaded_python_gets_the_fallback_and_the_true_reason(tmp_path):
    start = "import sys, hotstep.cli; sys.abiflags = 't'; hotstep.cli.main(['run', 'job.py'])"
    write(tmp_path, "job.py", "")
    messages = python(tmp_path, "-c", start).stderr
    assert "free-threaded" in messages and "g++" not in messages and "building" not in messages
    assert hotstep.load(tmp_path / "job.hotstep").data.run.collector == "torch"
