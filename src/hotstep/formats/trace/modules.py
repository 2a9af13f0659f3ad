"""A trace names a module by class and number, so its owner is taken to be its first caller."""

from collections import Counter

import numpy as np

from hotstep.formats import limits
from hotstep.formats.trace.calls import Calls
from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE
from hotstep.model.run import Module, in_tree_order


def find_modules(calls: Calls) -> tuple[list[Module], dict[int, int]]:
    """The modules in tree order, and which of them each MODULE frame is."""
    is_module = calls.kind == Kind.MODULE
    if not is_module.any():
        return [], {}
    entered = np.flatnonzero(is_module)
    entered = entered[np.argsort(calls.start[entered], kind="stable")]
    above = calls.nearest(is_module | (calls.kind == Kind.BACKWARD))[calls.parent[entered]]
    caller = np.where(is_module[above] & (above != NONE), calls.frame[above], NONE)
    pairs = calls.frame[entered].astype(np.int64) << 32 | (caller + 1)
    first = np.sort(np.unique(pairs, return_index=True)[1])
    owners: dict[int, int] = {}
    for frame, owner in zip(
        calls.frame[entered[first]].tolist(), caller[first].tolist(), strict=True
    ):
        if owners.setdefault(frame, NONE) == NONE and not _is_within(owner, frame, owners):
            owners[frame] = owner

    numbers = {frame: number for number, frame in enumerate(owners)}
    names = {frame: calls.frames[frame].name for frame in owners}
    unordered = [
        Module(
            names[frame], names[frame].rpartition("_")[0] or names[frame], numbers.get(owner, NONE)
        )
        for frame, owner in owners.items()
    ]
    ordered, moved = in_tree_order(unordered)
    return _with_paths(ordered), {frame: moved[number] for frame, number in numbers.items()}


def _is_within(module: int, outer: int, owners: dict[int, int]) -> bool:
    depth = 0
    while module not in (NONE, outer):
        module, depth = owners.get(module, NONE), depth + 1
        limits.require_at_most(depth, limits.MAX_MODULE_DEPTH, "modules inside one another")
    return module == outer


def _with_paths(modules: list[Module]) -> list[Module]:
    roots: Counter[str] = Counter()
    named: list[Module] = []
    for module in modules:
        if module.parent == NONE:
            roots[module.class_name] += 1
            count = roots[module.class_name]
            path = module.class_name + (f"#{count}" if count > 1 else "")
        else:
            path = f"{named[module.parent].path}.{module.path}"
        limits.require_at_most(len(path), limits.MAX_NAME_LENGTH, "characters in one name")
        named.append(Module(path, module.class_name, module.parent))
    return named
