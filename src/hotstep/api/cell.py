"""Records code that was typed into IPython."""

from types import CodeType
from typing import Any

from hotstep.api.in_notebook import in_a_notebook
from hotstep.api.result import Profile
from hotstep.record.classify.roles import Role, mark
from hotstep.record.options import Options
from hotstep.record.processes.session import Session
from hotstep.record.recorder import is_stop_after
from hotstep.record.spool.requests import Request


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
    request = Request(wants_profile=True)  # made later, its constructor would be recorded
    try:
        _enter(session, code, shell.user_global_ns, shell.user_ns)
    except BaseException as raised:
        if not session.is_live:
            raise
        error = raised
    data = session.finish(error, request).profile if session.is_live else None
    profile = None if data is None else Profile(in_a_notebook(data, shell, {file: name}))
    return profile, None if is_stop_after(error) else error


def cell_number(shell: Any) -> int:
    """Of the running cell. IPython's releases differ on when they advance `execution_count`."""
    return len(shell.history_manager.input_hist_raw) - 1


def _enter(session: Session, code: CodeType, *namespaces: dict[str, Any]) -> None:
    session.start()
    exec(code, *namespaces)


mark(_enter, Role.ENTRANCE)
