"""`%load_ext hotstep`, and the magics `%hotstep` and `%%hotstep`."""

import argparse
import math
import re
from dataclasses import replace
from typing import Any, NoReturn

from hotstep import views
from hotstep.api.cell import cell_number, record_cell
from hotstep.api.result import Profile
from hotstep.api.table import Table
from hotstep.atomic import check_writable, write_atomically
from hotstep.errors import HotstepError
from hotstep.record.classify.errors import without_our_frames
from hotstep.record.options import COLLECTORS, Options, step_bounds

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_USAGE = """\
Records a statement or a cell, and shows where the time went.

    %hotstep [options] statement

    %%hotstep [options] [statement]
    code...
"""


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this on `%load_ext hotstep`."""
    from IPython.core.error import UsageError
    from IPython.core.magic import no_var_expand

    def magic(line: str, cell: str | None = None) -> Profile | None:
        try:
            profile, error = _run(shell, line, cell)
        except HotstepError as problem:
            raise UsageError(str(problem)) from None
        except SyntaxError as mistake:
            profile, error = None, mistake.with_traceback(None)
        if error is None:
            return profile
        try:
            raise error
        except BaseException:
            without_our_frames(error)
            raise  # unlike `raise error`, this leaves the traceback as it is

    magic.__doc__ = _parser().format_help().removeprefix("usage: ")
    shell.register_magic_function(no_var_expand(magic), "line_cell", "hotstep")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise HotstepError(f"{message}; see `%hotstep?`")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(usage=_USAGE.replace("%", "%%"), add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("--by", metavar="VIEW", help="the view to show (default: summary; functions with -l or -s)")
    add("-l", action="append", default=[], metavar="LIMIT", help="a count, a fraction or a text")
    add("-s", metavar="KEY", help="sort by a column, or by a key of %%prun's")
    add("-r", action="store_true", help="return the profile")
    add("-v", metavar="NAME", help="keep the profile in this variable")
    add("-q", action="store_true", help="show nothing")
    add("-T", metavar="FILE", help="write the table to a text file")
    add("-D", metavar="FILE", help="save the profile; as pstats if FILE ends in .prof or .pstats")
    add = parser.add_argument_group("as for `hotstep run`").add_argument
    for flag in ("--every", "--stop-after", "--samples"):
        add(flag, type=int, metavar="N")
    add("--steps", metavar="A:B")
    add("--shapes", action="store_true")
    add("--memory", action="store_true")
    add("--collector", choices=COLLECTORS, default="auto")
    parser.set_defaults(every=1)
    parser.add_argument("statement", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _parse(line: str) -> argparse.Namespace:
    """The statement is kept exactly as it was typed."""
    words = list(_WORD.finditer(line))
    arguments = _parser().parse_args([word[0] for word in words])
    rest = arguments.statement[1:] if arguments.statement[:1] == ["--"] else arguments.statement
    for name in ("T", "D", "s"):
        setattr(arguments, name, _unquoted(getattr(arguments, name) or ""))
    arguments.statement = line[words[-len(rest)].start() :] if rest else ""
    arguments.by = arguments.by or ("functions" if arguments.l or arguments.s else "summary")
    views.check_name(arguments.by)
    if arguments.v and not arguments.v.isidentifier():
        raise HotstepError(f"-v takes the name of a variable, not {arguments.v!r}")
    for path in filter(None, (arguments.T, arguments.D)):
        check_writable(path)
    return arguments


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word


def _run(shell: Any, line: str, cell: str | None) -> tuple[Profile | None, BaseException | None]:
    """What the magic returns, and the error of the user's code."""
    asked = _parse(line)
    if not (asked.statement or (cell or "").strip()):
        raise HotstepError("there is nothing to run; give a statement, as in `%hotstep train()`")
    options = Options(
        asked.every,
        *step_bounds(asked.steps),
        asked.stop_after,
        asked.samples,
        asked.shapes,
        asked.memory,
        asked.collector,
    )
    name = f"In[{cell_number(shell)}]" + " %hotstep" * (cell is None)
    profile, error = record_cell(shell, _python(shell, asked.statement, cell), name, options)
    if isinstance(error, SystemExit):  # as %prun does, and so that the kernel lives on
        print(f"The code ended with {error!r}.")
        error = None
    if profile is None:
        return None, error
    if asked.v:
        shell.user_ns[asked.v] = profile
    try:
        _present(profile, asked, shown_anyway=asked.r and cell is not None and not error)
    except HotstepError as problem:  # such as a misspelt sort key, which must not cost the run
        print(f"hotstep: {problem}")
        _display(profile.summary())
    return profile if asked.r else None, error


def _python(shell: Any, statement: str, cell: str | None) -> str:
    """Numbered as the editor shows it, with the magic on line 1."""
    first = shell.transform_cell(statement) if statement else "\n"
    if cell is None:
        return str(first)
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")  # which IPython drops
    return str(first + "\n" * blank_lines + shell.transform_cell(cell))


def _present(profile: Profile, asked: argparse.Namespace, shown_anyway: bool) -> None:
    if asked.D.endswith((".prof", ".pstats")):
        profile.export(asked.D, to="pstats")
    elif asked.D:
        profile.save(asked.D)
    table = _table(profile, asked)
    if asked.T:
        write_atomically(asked.T, f"{table}\n".encode())
    if not asked.q and not (shown_anyway and asked.by == "summary"):
        _display(table)
    for path in filter(None, (asked.D, asked.T)):
        print(f"hotstep: saved {path}")


def _table(profile: Profile, asked: argparse.Namespace) -> Table:
    options: dict[str, Any] = {"sort": asked.s or None}
    options["shapes"] = asked.shapes and asked.by == "ops"
    fraction = None
    for limit in map(_unquoted, asked.l):
        if limit.isdecimal():
            options["limit"] = int(limit)
        elif re.fullmatch(r"0?\.\d+", limit):
            fraction = float(limit)
        else:
            options["filter"] = limit
    table = profile.view(asked.by, **options)
    if fraction is not None:
        options["limit"] = math.floor(len(table.rows) * fraction + 0.5)
        table = profile.view(asked.by, **options)
    if not table.data.commands:
        return table
    commands = [command.replace("profile.", f"{asked.v}.", 1) for command in table.data.commands]
    keep = "%%hotstep -v profile  # then profile.lines(), .ops() or .report('page.html')"
    return Table(replace(table.data, commands=commands if asked.v else [keep]))


def _display(table: Table) -> None:
    from IPython.display import display

    display(table)
