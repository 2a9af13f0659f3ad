"""The versions and the hardware that a run had, for a diff to compare."""

import contextlib
import functools
import os
import sys

from hotstep.version import __version__


def versions() -> dict[str, str]:
    found = {"hotstep": __version__, "python": sys.version.split()[0]}
    if version := sys.modules.get("torch.version"):
        found["torch"] = str(version.__version__)
        found |= {name: str(v) for name in ("cuda", "hip") if (v := getattr(version, name, None))}
    return found


def hardware(with_torch: bool) -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    found = {"cpu": _processor(), "cores": str(cores)}
    if with_torch:
        torch = sys.modules["torch"]
        found["threads"] = str(torch.get_num_threads())
        if torch.cuda.is_initialized():  # asking sooner would initialise it
            found["device"] = torch.cuda.get_device_name()
    return found


def rank_and_world_size() -> tuple[int | None, int | None]:
    distributed = sys.modules.get("torch.distributed")
    with contextlib.suppress(AttributeError, RuntimeError, ValueError):
        if distributed and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal() and world_size.isdecimal():
        return int(rank), int(world_size)
    return None, None


@functools.cache
def _processor() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return os.uname().machine if hasattr(os, "uname") else "unknown"
