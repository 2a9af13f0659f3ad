"""Keeps apart the program's modules and ours, where the script's folder has, say, a random.py."""

import builtins
import contextlib
import os
import sys
from _thread import get_ident
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from hotstep.record.roles import Role, mark

_DEPENDENCIES = {"numpy", "rich", "msgspec"}
_NEVER_NEEDED = {"antigravity", "this", "turtle", "turtledemo", "tkinter", "idlelib"}

folder: str | None = None  # that the program searches first
shadowed: set[str] = set()
_ours: dict[str, ModuleType] = {}


def make_way(searched_first: str) -> None:
    """Sets aside the real modules of the names in this folder, so that the program gets its own."""
    global folder, shadowed
    if searched_first == folder or searched_first in sys.path[1:]:
        return
    loaded = list(sys.modules)
    at_start_up = loaded[: loaded.index("site") + 1] if "site" in loaded else []
    names = {*sys.stdlib_module_names, *_DEPENDENCIES} - {*at_start_up, *sys.builtin_module_names}
    folder, shadowed = searched_first, _modules_in(searched_first, names - _NEVER_NEEDED)
    for name, module in _take().items():
        is_theirs = str(getattr(module, "__file__", "")).startswith(
            os.path.join(folder, name.partition(".")[0])
        )
        (sys.modules if is_theirs else _ours)[name] = module
    with exclusively():
        for name in shadowed - _DEPENDENCIES:
            with contextlib.suppress(ImportError):
                import_module(name)


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """For when the program is not running: every import finds the real module."""
    if not shadowed:
        yield
        return
    search_path, theirs = sys.path, _take()
    sys.path = [entry for entry in search_path if entry != folder]
    sys.modules.update(_ours)
    try:
        yield
    finally:
        _ours.update(_take())
        sys.modules.update(theirs)
        sys.path = search_path


@contextlib.contextmanager
def on_this_thread() -> Iterator[None]:
    """For when the program is running: this thread's import statements find the real modules."""
    if not shadowed:
        yield
        return
    usual, thread = builtins.__import__, get_ident()

    def choosing(name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        top = name.partition(".")[0]
        if get_ident() != thread or top not in shadowed or len(arguments) != 4 or arguments[3]:
            return usual(name, *arguments, **keywords)
        if name not in _ours:
            raise ImportError(f"the program has a module of its own named {top}")
        return _ours[name if arguments[2] else top]

    mark(choosing, Role.GATEWAY)
    builtins.__import__ = choosing
    try:
        yield
    finally:
        thread = 0
        if builtins.__import__ is choosing:
            builtins.__import__ = usual


def _modules_in(place: str, names: set[str]) -> set[str]:
    try:
        present = names & {entry.removesuffix(".py") for entry in os.listdir(place)}
    except OSError:
        return set()
    forms = ("{}.py", "{}/__init__.py")
    return {n for n in present for f in forms if os.path.isfile(os.path.join(place, f.format(n)))}


def _take() -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] in shadowed]
    return {name: sys.modules.pop(name) for name in names}
