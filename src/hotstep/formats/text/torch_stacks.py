"""Stack entries as torch.profiler prints them, in its tables and in `export_stacks`."""

import re
from collections.abc import Iterable
from itertools import pairwise

from hotstep.formats.stack_tree import Site
from hotstep.model.frames import Frame, Kind
from hotstep.model.torch_names import MODULE_ENTRY_FUNCTIONS, STACK_MODULE_PREFIX

_PYTHON = re.compile(r"\(([0-9]{1,9})\): ")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+>$")
_ENTRY_POINTS = tuple(f": {name}" for name in MODULE_ENTRY_FUNCTIONS)
EXPORTED_MODULE_PREFIX = STACK_MODULE_PREFIX.replace(" ", "_")


def is_entry(text: str) -> bool:
    return text.startswith(("<built-in ", STACK_MODULE_PREFIX, "...")) or bool(_PYTHON.search(text))


def site_of(text: str) -> Site:
    if place := _PYTHON.search(text):
        return Site(Frame(Kind.PYTHON, text[place.end() :], text[: place.start()]), int(place[1]))
    if text.startswith(STACK_MODULE_PREFIX):
        # No module of ours: the entry has no path, and backward time is filed under it too.
        return Site(Frame(Kind.GROUP, text))
    return Site(Frame(Kind.BUILTIN, _ADDRESS.sub(">", text)))


def with_spaces(text: str) -> str:
    """Undoes `export_stacks`, which writes underscores for spaces, as far as that is certain."""
    if built_in := re.fullmatch(r"<built-in_(method|function)_(.*)>", text):
        name, of, owner = built_in[2].rpartition("_of_")
        if built_in[1] == "method" and of:
            return f"<built-in method {name} of {owner.replace('_object_at_', ' object at ')}>"
        return f"<built-in {built_in[1]} {built_in[2]}>"
    if text.startswith("<frozen_"):
        text = text.replace("_", " ", 1)
    return text.replace("):_", "): ", 1).replace(EXPORTED_MODULE_PREFIX, STACK_MODULE_PREFIX, 1)


def innermost_first(stacks: Iterable[list[str]]) -> bool | None:
    """Which way the stacks run, which differs between releases of torch. None if nothing shows."""
    votes = 0
    for stack in stacks:
        votes += _signs_of_outermost_first(stack[::-1]) - _signs_of_outermost_first(stack)
    return votes > 0 if votes else None


def _signs_of_outermost_first(stack: list[str]) -> int:
    if len(stack) < 2:
        return 0
    signs = stack[0].endswith(": <module>") + stack[-1].startswith("<built-in ")
    return signs + sum(
        outer.startswith(STACK_MODULE_PREFIX) and inner.endswith(_ENTRY_POINTS)
        for outer, inner in pairwise(stack)
    )
