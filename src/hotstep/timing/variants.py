"""Statements and callables, made into one thing that can be run once or in a loop."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from itertools import repeat
from types import CodeType
from typing import Any

from hotstep.errors import HotstepError

# What users' code may raise without ending the comparison. Ctrl-C does end it.
FAILURES = (Exception, SystemExit)

# As in timeit, the statement stands in the loop itself, so that no call is timed with it.
_TEMPLATE = """
def once():
    pass
def loop(_hotstep_calls):
    for _hotstep_call in _hotstep_repeat(None, _hotstep_calls):
        pass
"""


@dataclass(frozen=True)
class Variant:
    once: Callable[[], Any]  # returns the result
    loop: Callable[[int], None]
    inputs: dict[str, Any] = field(default_factory=dict)  # what it was given, by name
    surroundings: dict[str, Any] = field(default_factory=dict)  # what its functions refer to


def describe(error: BaseException) -> str:
    """An error in one line."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def run_setup(setup: str, statements: Sequence[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """The names that statements can use. `torch` needs no import."""
    namespace = {"__name__": "__bench__", **given}
    if "torch" not in namespace and any("torch." in text for text in (setup, *statements)):
        with suppress(ImportError):
            namespace["torch"] = import_module("torch")
    try:
        exec(compile(textwrap.dedent(setup), "<setup>", "exec"), namespace)
    except FAILURES as error:
        raise HotstepError(
            f"the set-up raised {describe(error)}; nothing was timed, so correct it and run again"
        ) from error
    return namespace


def from_statement(text: str, namespace: dict[str, Any]) -> Variant:
    """Its result is its last expression, or what it assigns last."""
    source = textwrap.dedent(text).strip()
    used = set(_names(compile(source, "<statement>", "exec")))
    inputs = {name: value for name, value in namespace.items() if name in used}
    body = ast.parse(source).body or [ast.Pass()]
    # `a = a * 2` makes `a` a local, which starts from the set-up's value every time.
    assigned = {
        node.id
        for node in ast.walk(ast.Module(body, []))
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    }
    rebound = sorted(assigned & inputs.keys())
    start = ast.parse("\n".join(f"{name} = _hotstep_names[{name!r}]" for name in rebound)).body
    template: Any = ast.parse(_TEMPLATE)
    template.body[0].body = [*start, *_returning(body)]
    template.body[1].body[0].body = [*start, *body]
    namespace.update(_hotstep_repeat=repeat, _hotstep_names=namespace)
    functions: dict[str, Any] = {}
    exec(compile(ast.fix_missing_locations(template), "<statement>", "exec"), namespace, functions)
    return Variant(functions["once"], functions["loop"], inputs, _surroundings(inputs))


def from_callable(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Variant:
    call = partial(function, *args, **kwargs)

    def loop(calls: int) -> None:
        for _ in repeat(None, calls):
            call()

    inputs = {f"args[{index}]": value for index, value in enumerate(args)} | dict(kwargs)
    return Variant(call, loop, inputs, _surroundings({name: function}))


def _returning(body: list[ast.stmt]) -> list[ast.stmt]:
    match body[-1]:
        case ast.Expr(value):
            return [*body[:-1], ast.Return(value)]
        case ast.Assign([target, *_]) | ast.AugAssign(target) | ast.AnnAssign(target):
            return [*body, ast.Return(ast.parse(ast.unparse(target), mode="eval").body)]
    return body


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _surroundings(named: Mapping[str, Any]) -> dict[str, Any]:
    """The values, with the globals, closures and bound objects of those that are functions."""
    found = dict(named)
    for name, value in named.items():
        if isinstance(value, partial):
            found |= {f"{name}.args": value.args, f"{name}.keywords": value.keywords}
            value = value.func
        if inspect.isroutine(value) and hasattr(value, "__self__"):
            found[f"{name}.__self__"] = value.__self__
        if inspect.isfunction(value):
            with suppress(ValueError):  # a cell that is still empty
                closure = inspect.getclosurevars(value)
                found = {**closure.globals, **closure.nonlocals, **found}
            found[f"{name}.__defaults__"] = value.__defaults__
    return found
