"""A folder of many ranks through `hotstep show`, as traces and as .hotstep files.

    python -m benchmarks.ranks [RANKS]

The files are real ones from ../shared/corpus, copied with other ranks and perturbed times.
"""

import gzip
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.figures import report
from benchmarks.traces import SEEDS, TRACES, show
from hotstep import formats
from hotstep.formats import hotstep_file
from hotstep.model.builder import derive_cumulative

_KERNEL_DURATION = re.compile(rb'("cat": "kernel",.*?"dur": )(\d+)', re.DOTALL)
_JOB = re.compile(rb'"rank": \d+, "world_size": \d+')


def write_traces(folder, ranks, chance):
    files = sorted((TRACES / "param_dlrm_8ranks").iterdir())
    seeds = [_KERNEL_DURATION.split(gzip.decompress(file.read_bytes())) for file in files]
    for rank in range(ranks):
        pieces = list(seeds[rank % len(seeds)])
        pieces[2::3] = [b"%d" % (int(us) * chance.uniform(0.9, 1.1)) for us in pieces[2::3]]
        pieces[0] = _JOB.sub(b'"rank": %d, "world_size": %d' % (rank, ranks), pieces[0])
        (folder / f"rank{rank}.json.gz").write_bytes(gzip.compress(b"".join(pieces), 1))


def write_profiles(folder, ranks, chance):
    [seed] = formats.read(TRACES / SEEDS["stacks"])
    for rank in range(ranks):
        factor = chance.uniform(0.9, 1.1, len(seed.nodes))
        times = ("self_ns", "steady_self_ns", "device_ns")
        nodes = replace(seed.nodes, **{n: np.rint(getattr(seed.nodes, n) * factor) for n in times})
        profile = replace(
            seed,
            run=replace(seed.run, rank=rank, world_size=ranks),
            nodes=replace(nodes, **derive_cumulative(nodes)),
        )
        (folder / f"job.rank{rank}.hotstep").write_bytes(hotstep_file.to_bytes(profile))


def main(ranks=1024):
    if not TRACES.is_dir():
        report("Many ranks: ../shared/corpus is absent", "skipped")
        return
    for title, write in (("traces", write_traces), (".hotstep files", write_profiles)):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), ranks, np.random.default_rng(0))
            seconds, peak = show(folder, "summary")
        name = f"{ranks:,} ranks as {title}"
        report(f"{name}: merged and shown", f"{seconds:.1f} s", "under 30 s", seconds < 30)
        report(f"{name}: memory", f"{peak:.0f} MB", "under 1 GB", peak < 1000)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
