import json
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import json, resource
from hotstep.tuning.changes.allocator import allocator

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(5):
        b"x" * (40 << 20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

start, plain = resident(), faults()
allocator(100)
faults()
kept = faults()
blocks = [b"x" * (40 << 20) for _ in range(10)]
del blocks
print(json.dumps([plain, kept, resident() - start]))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_freed_memory_is_kept_but_only_up_to_the_limit():
    output = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    plain, kept, megabytes = json.loads(output.stdout)
    assert kept < plain / 10
    assert 40 <= megabytes <= 105
