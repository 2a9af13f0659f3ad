"""Tidies a profile that was recorded inside IPython."""

import os
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from hotstep.model import profile as model
from hotstep.model.frames import Kind
from hotstep.model.pruning import without
from hotstep.views.analysis.attribution import Attribution

# What a kernel runs when a cell prints or displays. None of it is the user's code.
_KERNEL = ("IPython", "ipykernel", "jupyter_client", "traitlets", "zmq", "tornado", "comm")


def in_a_notebook(profile: model.Profile, shell: Any, names: dict[str, str]) -> model.Profile:
    """With cells named as their prompts are, and the kernel's packages among the libraries."""
    for file in dict.fromkeys(frame.file for frame in profile.frames):
        if file not in names and (cell := shell.compile.format_code_name(file)):
            taken = sum(name.partition("#")[0] == cell[1] for name in names.values())
            names[file] = cell[1] + f"#{taken + 1}" * bool(taken)
    packages = (getattr(sys.modules.get(name), "__file__", None) for name in _KERNEL)
    kernel = [os.path.dirname(file) for file in packages if file]
    run = replace(profile.run, library_roots=[*profile.run.library_roots, *kernel])
    return replace(
        _without_kernel_threads(replace(profile, run=run), kernel),
        frames=[frame._replace(file=names.get(frame.file, frame.file)) for frame in profile.frames],
        sources={names.get(file, file): lines for file, lines in profile.sources.items()},
        compilations=[
            replace(one, place=replace(one.place, file=names.get(one.place.file, one.place.file)))
            for one in profile.compilations
        ],
    )


def _without_kernel_threads(profile: model.Profile, kernel: list[str]) -> model.Profile:
    """Those that ran the kernel's code and none of the user's, such as the one for output."""
    attribution, folders = (
        Attribution(profile),
        tuple(os.path.join(folder, "") for folder in kernel),
    )
    in_kernel = np.array([frame.file.startswith(folders) for frame in profile.frames], bool)
    thread = attribution.nearest(Kind.THREAD)
    theirs = np.setdiff1d(thread[in_kernel[profile.nodes.frame]], thread[attribution.is_own])
    return without(profile, np.isin(attribution.index, theirs))
