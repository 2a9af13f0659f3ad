"""Time to a printed table, memory and file size, on `tiny_ops.py 150`, beside torch.profiler."""

import contextlib
import re
import statistics
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.figures import report
from benchmarks.processes import EXAMPLES, HOTSTEP, PYTHON, measure


def time_to_table(profiler):
    """In a process of its own: prints the seconds from the first step to the printed table."""
    import torch

    import hotstep
    from examples import tiny_ops

    torch.set_num_threads(1)
    step = tiny_ops.make_step()
    ours = profiler == "hotstep"
    with hotstep.profile() if ours else torch.profiler.profile(with_stack=True) as recording:
        started = time.perf_counter()
        for _ in range(150):
            step()
    if ours:
        print(recording.result.ops(stack=5))
    else:
        print(recording.key_averages(group_by_stack_n=5).table(row_limit=20))
    print(f"\nseconds {time.perf_counter() - started}")


def seconds_to_table(profiler):
    finished = measure(*PYTHON, "-m", "benchmarks.scale", profiler)
    return float(finished.output.rpartition("\nseconds ")[2].split()[0]), finished.megabytes


def memory_under_run(file, *program):
    """The peaks of the program and of its writer, which is no child of ours and must be watched."""
    file.unlink(missing_ok=True)
    writer_kilobytes = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(measure, *HOTSTEP, "run", "-o", file, *program)
        while not (file.exists() and file.stat().st_size):
            time.sleep(0.01)
        writer = int(zipfile.ZipFile(file).comment.split()[-1].partition(b":")[0])
        with contextlib.suppress(OSError, TypeError):  # until it has gone
            while True:
                status = Path(f"/proc/{writer}/status").read_text()
                writer_kilobytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
                time.sleep(0.001)
    return running.result().megabytes, writer_kilobytes / 1024


def main():
    with tempfile.TemporaryDirectory() as folder:
        script, file = EXAMPLES / "tiny_ops.py", Path(folder, "tiny.hotstep")
        plain = measure(*PYTHON, script, 150).megabytes
        found = [memory_under_run(file, script, steps) for steps in (150, 1500)]
        for steps, (program, writer) in zip((150, 1500), found, strict=True):
            extra = program - plain
            report(f"extra memory, {steps} steps", f"{extra:.0f} MB", "at most 20 MB", extra <= 20)
            report("the writer's", f"{writer:.0f} MB", "at most 80 MB", writer <= 80)
        size = file.stat().st_size
        report("the file", f"{size / 1000:.0f} kB", "under 1 MB", size < 1e6)
        show = statistics.median(measure(*HOTSTEP, "show", file).seconds for _ in range(7))
        report("show", f"{show:.2f} s", "under 0.5 s", show < 0.5)

    ours = [seconds_to_table("hotstep")[0] for _ in range(2)]
    theirs, their_memory = seconds_to_table("torch.profiler")
    ours = statistics.median([*ours, seconds_to_table("hotstep")[0]])
    report("first step to table: hotstep", f"{ours:.2f} s")
    report("first step to table: torch.profiler with stacks", f"{theirs:.0f} s")
    report("extra memory: torch.profiler with stacks", f"{their_memory - plain:.0f} MB")
    report("times sooner", f"{theirs / ours:.0f}", "at least 50", theirs / ours >= 50)


if __name__ == "__main__":
    time_to_table(sys.argv[1]) if sys.argv[1:] else main()
