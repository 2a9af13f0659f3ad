"""Writes the launcher. Trials run the very same text, so what was proved is what ships."""

import inspect
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from hotstep.tuning import runtime
from hotstep.tuning.changes.change import Change, Option


@dataclass(frozen=True)
class Program:
    target: str  # a path, or the name of a module
    arguments: list[str]
    is_module: bool = False

    @property
    def name(self) -> str:
        title = os.path.basename(os.path.normpath(self.target))
        return self.target if self.is_module else os.path.splitext(title)[0]


@dataclass(frozen=True, eq=False)
class Choice:
    change: Change
    option: Option
    order: int = 0  # where a launcher applies it


def source(program: Program, path: str, choices: Sequence[Choice], summary: str = "") -> str:
    """For a launcher at `path`."""
    choices = sorted(choices, key=lambda choice: choice.order)
    functions = [textwrap.dedent(inspect.getsource(choice.change.apply)) for choice in choices]
    helpers = [runtime.after_import]
    if any(runtime.around_models.__name__ in function for function in functions):
        helpers.append(runtime.around_models)  # type: ignore[arg-type]
    calls = "".join(f"    {_call(choice)}\n" for choice in choices) or "    pass\n"
    about = textwrap.fill(
        f"Written by `hotstep tune`. {summary} It runs {program.target!a} on the arguments that"
        " it is given, and needs no hotstep.",
        98,
        initial_indent="# ",
        subsequent_indent="# ",
    )
    parts = [
        f"{about}\n\nimport os\nimport runpy\nimport sys\nfrom typing import Any\n",
        f"def apply_changes() -> None:\n{calls}",
        *functions,
        *map(inspect.getsource, helpers),
        f"def run_script() -> None:\n{_running(program, path)}",
        'if __name__ == "__main__":\n    after_import("torch", apply_changes)\n    run_script()\n',
    ]
    return "\n\n".join(parts)


def _call(choice: Choice) -> str:
    arguments = ", ".join(f"{key}={value!r}" for key, value in choice.option.arguments.items())
    return f"{choice.change.apply.__name__}({arguments})"


def _running(program: Program, path: str) -> str:
    if program.is_module:
        return (
            "    sys.path[0] = os.getcwd()\n"
            f'    runpy.run_module({program.target!a}, run_name="__main__", alter_sys=True)\n'
        )
    folder = os.path.dirname(os.path.realpath(path))
    script = os.path.join(
        os.path.realpath(os.path.dirname(program.target)), os.path.basename(program.target)
    )
    return (
        "    here = os.path.dirname(os.path.realpath(__file__))\n"
        f"    script = os.path.normpath(os.path.join(here, {os.path.relpath(script, folder)!a}))\n"
        "    sys.path[0] = os.path.dirname(os.path.realpath(script))\n"
        '    runpy.run_path(script, run_name="__main__")\n'
    )
