"""Finds out whether this machine can record, by recording."""

import shlex
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from hotstep.errors import HotstepError
from hotstep.model.frames import Kind
from hotstep.record import build, cache, collector
from hotstep.record.native_recorder import NativeRecorder
from hotstep.record.options import Options
from hotstep.record.roles import Role, mark
from hotstep.version import __version__


class Check(NamedTuple):
    subject: str
    passed: bool
    detail: str


def checks() -> Iterator[Check]:
    yield Check("hotstep", True, f"{__version__} on Python {sys.version.split()[0]}")
    yield _check("cache", lambda: str(cache.entry("").absolute()))
    core = _check("collector", _record_python)
    yield core
    if find_spec("torch") is None:
        yield Check("torch", True, "not installed; profiles open and plain Python is recorded")
        return
    torch = _check("torch", _describe_torch)
    yield torch
    if torch.passed and core.passed:
        yield _check("operators", _record_backward)


def _check(subject: str, describe: Callable[[], str]) -> Check:
    try:
        return Check(subject, True, describe())
    except (HotstepError, ImportError, OSError) as error:
        return Check(subject, False, str(error))


def _describe_torch() -> str:
    torch = import_module("torch")
    devices = torch.cuda.device_count()
    return f"{torch.__version__}, with {devices or 'no'} GPU{'s' * (devices > 1)}"


def _record_python() -> str:
    clock = "system clock" if collector.core()[0].ticks_are_nanoseconds() else "cycle counter"
    _require_recorded(lambda: shlex.quote("a b"), Kind.PYTHON)
    try:
        compiler = f"{build.compiler()[0]} is the compiler"
    except build.BuildError:
        compiler = "it was built earlier, and there is no compiler now"
    return f"records Python by the {clock}; {compiler}"


def _record_backward() -> str:
    weight = import_module("torch").ones(2, requires_grad=True)
    _require_recorded(lambda: weight.sum().backward(), Kind.BACKWARD)
    return "recorded, forward and backward"


def _require_recorded(program: Callable[[], object], kind: Kind) -> None:
    mark(program, Role.GATEWAY)
    recorder = NativeRecorder(Options(), "doctor")
    recorder.start()
    program()
    if not recorder.stop(None).is_kind(kind).any():
        raise HotstepError("a trial recording came out empty; please report it")


mark(_require_recorded, Role.GATEWAY)
