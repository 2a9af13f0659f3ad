"""Gives the modules that ran, and their relatives, their attribute paths."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from hotstep.model.run import Module, in_tree_order
from hotstep.record.module_census import Known

_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")


def name_modules(ran: Iterable[Known]) -> tuple[list[Module], dict[Known, int]]:
    """The rows in tree order, and each module's row. A wrapper shares that of what it wraps."""
    roots = _roots_of(ran)
    modules: list[Module] = []
    rows: dict[Known, int] = {}
    names = _root_names(roots)
    # A slice of a Sequential owns modules too, but the model has the better claim to them.
    for root in sorted(roots, key=lambda k: (k.class_name in _CONTAINERS, -_claim(k, roots))):
        waiting = [(root, names[root], -1)]
        while waiting:
            known, path, parent = waiting.pop()
            layers = _layers(known)
            inner = layers[-1]
            if inner in rows:
                if parent >= 0:
                    modules[rows[inner]] = replace(modules[rows[inner]], shared=True)
                rows.update(dict.fromkeys(layers, rows[inner]))
                continue
            rows.update(dict.fromkeys(layers, len(modules)))
            children = reversed(inner.children.items())
            waiting += [(child, f"{path}.{name}", len(modules)) for name, child in children]
            modules.append(Module(path, inner.class_name, parent, _parameter_count(known)))
    ordered, moved = in_tree_order(modules)
    return ordered, {known: moved[row] for known, row in rows.items()}


def _layers(known: Known) -> list[Known]:
    layers = [known]
    while (inner := layers[-1].wrapped) and inner not in layers:
        layers.append(inner)
    return layers


def _roots_of(ran: Iterable[Known]) -> list[Known]:
    """In the order in which something of theirs first ran."""
    roots: list[Known] = []
    seen: set[Known] = set()
    for known in ran:
        line = [] if known in seen else [known]
        seen.add(known)
        meets_earlier = not line
        for member in line:
            owners = dict.fromkeys(member.owners)
            meets_earlier |= any(owner in seen and owner not in line for owner in owners)
            line += [owner for owner in owners if owner not in seen]
            seen.update(owners)
        tops = [member for member in line if not member.owners]
        # Modules that own each other in a ring have no top.
        roots += tops or ([] if meets_earlier else [known])
    return roots


def _claim(root: Known, roots: list[Known]) -> int:
    return len(root.family()) if root.class_name in _CONTAINERS else -roots.index(root)


def _root_names(roots: list[Known]) -> dict[Known, str]:
    counts: Counter[str] = Counter()
    by_model: dict[Known, str] = {}
    for root in roots:
        inner = _layers(root)[-1]
        if inner not in by_model:
            counts[inner.class_name] += 1
            count = counts[inner.class_name]
            by_model[inner] = inner.class_name + (f"#{count}" if count > 1 else "")
    return {root: by_model[_layers(root)[-1]] for root in roots}


def _parameter_count(known: Known) -> int:
    sizes: dict[int, int] = {}
    for member in known.family():
        sizes |= member.parameters
    return sum(sizes.values())
