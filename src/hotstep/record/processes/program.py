"""Runs a script or a module as `python` would."""

import builtins
import contextlib
import importlib.machinery
import io
import os
import pkgutil
import runpy
import sys
from types import CodeType, ModuleType
from typing import Any

from hotstep.errors import HotstepError
from hotstep.record.classify.errors import without_our_frames
from hotstep.record.classify.roles import Role, mark
from hotstep.record.processes import shadowing
from hotstep.record.processes.session import Session


class _NotFound(Exception):
    pass


class Program:
    def __init__(self, target: str, arguments: list[str], is_module: bool) -> None:
        self._target, self._arguments, self._is_module = target, arguments, is_module
        self.title = target if is_module else os.path.basename(os.path.normpath(target))
        self.name = target if is_module else os.path.splitext(self.title)[0]
        self._is_script = False
        self.error: BaseException | None = None  # that ended it

    def load(self) -> None:
        """Sets up sys.path, sys.argv and __main__. Raises what `python` would, as a SyntaxError."""
        sys.argv[:] = [self._target, *self._arguments]
        path = os.path.join(os.getcwd(), self._target)
        main = ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __cached__=None)
        if sys.version_info < (3, 14):
            vars(main)["__annotations__"] = {}
        if self._is_module:
            sys.argv[0] = "-m"
            self._search(os.getcwd())
            self._code = _load_module(self._target, main)
            sys.argv[0] = str(main.__file__)
        elif os.path.exists(path) and pkgutil.get_importer(path):  # a folder or a zip file
            self._search(path)
            ours = sys.modules.pop("__main__")
            try:
                self._code = _load_module("__main__", main)
            finally:
                sys.modules["__main__"] = ours
        else:
            self._search(os.path.dirname(os.path.realpath(path)))
            self._code, self._is_script = _load_script(self._target, path, main), True
        self._ours = sys.modules["__main__"]  # its globals must outlive its place there
        sys.modules["__main__"] = self._main = main
        if "__mp_main__" in sys.modules:  # multiprocessing's other name for it, which pickles use
            sys.modules["__mp_main__"] = main

    def run(self, session: Session) -> None:
        """Starts recording and runs the program. Its other threads stay recorded afterwards."""
        frames = _depth()
        session.lend_stack(frames)
        try:
            _enter(session, self._code, vars(self._main))
        finally:
            session.lend_stack(-frames)
            # Python does this after a script: before a traceback, and before the exit handlers.
            for name in ("stderr", "stdout") if self._is_script else ():
                with contextlib.suppress(Exception):
                    getattr(sys, name).flush()

    def _search(self, folder: str) -> None:
        if not sys.flags.safe_path:
            sys.path[0] = folder
            shadowing.set_aside_shadowed(folder)


def _enter(session: Session, code: CodeType, namespace: dict[str, Any]) -> None:
    session.start()
    try:
        exec(code, namespace)
    finally:
        session.leave_thread()


mark(_enter, Role.ENTRANCE)


def _depth() -> int:
    frame, depth = sys._getframe(), 1
    while frame := frame.f_back:  # type: ignore[assignment]
        depth += 1
    return depth


def _load_script(name: str, path: str, main: ModuleType) -> CodeType:
    try:
        with io.open_code(path) as file:
            content = file.read()
    except OSError as error:
        raise HotstepError(
            f"{name}: {error.strerror}; name a Python script, or a module with -m"
        ) from None
    main.__file__ = path
    main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
    compiled = pkgutil.read_code(io.BytesIO(content))
    return compiled or compile(content, path, "exec", dont_inherit=True)


def _load_module(name: str, main: ModuleType) -> CodeType:
    try:
        # What `python -m` itself uses. runpy.run_module would put __main__ back afterwards.
        _, specification, code = runpy._get_module_details(name, _NotFound)  # type: ignore[attr-defined]
    except _NotFound as error:
        raise HotstepError(f"{error}; name a module that `python -m` can run") from None
    vars(main).update(
        __file__=specification.origin,
        __cached__=specification.cached,
        __loader__=specification.loader,
        __package__=specification.parent,
        __spec__=specification,
    )
    return code  # type: ignore[no-any-return]


def report_uncaught(error: BaseException) -> None:
    """Prints the program's traceback as `python` would, without hotstep's frames."""
    trace = without_our_frames(error)
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, trace
    sys.excepthook(type(error), error, trace)
