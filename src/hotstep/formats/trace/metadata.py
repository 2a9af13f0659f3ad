"""What a trace says of its run. Patterns find it even where torch wrote invalid JSON."""

import re

from hotstep.model.run import Run

COLLECTOR = "torch.profiler trace"


def describe_run(metadata: bytes) -> Run:
    text = metadata.decode(errors="replace")
    job = text.partition('"distributedInfo"')[2]
    rank = _number(job, "rank")
    versions = {}
    if torch := _text(text, "torch_version"):
        versions["torch"] = torch
    if cuda := _number(text, "cuda_runtime_version"):
        versions["cuda"] = f"{cuda // 1000}.{cuda % 1000 // 10}"
    if hip := _number(text, "hip_runtime_version"):
        versions["hip"] = f"{hip // 10**7}.{hip // 10**5 % 100}"
    device = _text(text.partition('"deviceProperties"')[2].partition("]")[0], "name")
    return Run(
        COLLECTOR,
        versions=versions,
        hardware={"device": device} if device else {},
        rank=rank,
        world_size=_number(job, "world_size"),
    )


def _number(text: str, key: str) -> int | None:
    found = re.search(rf'"{key}"\s*:\s*"?(\d{{1,9}})(?![\d.])', text)
    return int(found[1]) if found else None


def _text(text: str, key: str) -> str:
    found = re.search(rf'"{key}"\s*:\s*"([^"]{{0,200}})"', text)
    return found[1] if found else ""
