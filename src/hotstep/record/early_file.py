"""A .hotstep file without a tree, which can be written before numpy may be imported."""

import io
import json
import zipfile
from dataclasses import asdict

from hotstep.model.run import Run, ThreadStack


def to_bytes(run: Run, stacks: list[ThreadStack], notes: list[str]) -> bytes:
    threads = [asdict(stack) for stack in stacks]
    profile = {"run": asdict(run), "frames": [], "thread_stacks": threads, "notes": notes}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        manifest = {"format": "hotstep", "version": 1, "profile": profile}
        archive.writestr(zipfile.ZipInfo("manifest.json"), json.dumps(manifest))
    return packed.getvalue()
