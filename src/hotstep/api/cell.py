"""Records code that was typed into IPython."""

import os
import sys
from dataclasses import replace
from types import CodeType
from typing import Any

import numpy as np

from hotstep.api.result import Profile
from hotstep.model import profile as model
from hotstep.model.frames import Kind
from hotstep.model.own_code import is_hotstep
from hotstep.model.pruning import without
from hotstep.record.native_recorder import StopProgram
from hotstep.record.options import Options
from hotstep.record.roles import Role, mark
from hotstep.record.session import Session
from hotstep.views.attribution import Attribution

# What a kernel runs when a cell prints or displays. None of it is the user's code.
_KERNEL = ("IPython", "ipykernel", "jupyter_client", "traitlets", "zmq", "tornado", "comm")


def record_cell(
    shell: Any, source: str, name: str, options: Options
) -> tuple[Profile | None, BaseException | None]:
    """The profile, unless it was lost, and the error that ended the code, if one did.

    `source` is Python, and `name` is what views call its file.
    """
    file = shell.compile.cache(source, cell_number(shell), raw_code=f"{source}# {name}\n")
    syntax = shell.transform_ast(shell.compile.ast_parse(source, filename=file))
    code = shell.compile(syntax, file, "exec")
    session, error = Session(options, name, None), None
    try:
        _enter(session, code, shell.user_global_ns, shell.user_ns)
    except BaseException as raised:
        if not session.is_live:
            raise
        error = raised
    data = session.stop(error) if session.is_live else None
    profile = None if data is None else Profile(_in_a_notebook(data, shell, {file: name}))
    return profile, None if isinstance(error, StopProgram) else error


def cell_number(shell: Any) -> int:
    """Of the running cell. IPython's releases differ on when they advance `execution_count`."""
    return len(shell.history_manager.input_hist_raw) - 1


def without_our_frames(error: BaseException) -> BaseException:
    trace = error.__traceback__
    while trace and is_hotstep(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    return error.with_traceback(trace)


def _enter(session: Session, code: CodeType, *namespaces: dict[str, Any]) -> None:
    session.start()
    exec(code, *namespaces)


mark(_enter, Role.ENTRANCE)


def _in_a_notebook(profile: model.Profile, shell: Any, names: dict[str, str]) -> model.Profile:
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
    whose, folders = Attribution(profile), tuple(os.path.join(folder, "") for folder in kernel)
    in_kernel = np.array([frame.file.startswith(folders) for frame in profile.frames], bool)
    thread = whose.nearest(Kind.THREAD)
    theirs = np.setdiff1d(thread[in_kernel[profile.nodes.frame]], thread[whose.is_own])
    return without(profile, np.isin(whose.index, theirs))
