"""Folds a model's repeated blocks, so that `h.0.mlp` to `h.11.mlp` are one row, `h.*.mlp`."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hotstep.model.nodes import NONE, Indices, Measures
from hotstep.model.run import Module
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.loop import Loop
from hotstep.views.analysis.module_rows import own_by_module

_NUMBERED = re.compile(r"(|.*_)([0-9]{1,9})")
# A module stands out if it costs this many times its like, and the excess is this share of all.
_TIMES_ITS_LIKE, _LEAST_EXCESS = 2, 0.03
_BY_CHANCE = 0.25  # of the time lost to other processes, what may fall on one module
_MOST_LEVELS = 4


@dataclass(frozen=True, eq=False)
class Blocks:
    of_module: Indices  # into `folded`
    folded: list[Module]  # in tree order, each with a pattern for its path

    @property
    def sizes(self) -> Measures:
        return np.bincount(self.of_module, minlength=len(self.folded)).astype(np.float64)


def fold(attribution: Attribution) -> Blocks:
    """Numbered siblings that are built alike are folded, except for any that holds a module whose
    own time in the loop stands out: a fold must not hide the one slow layer."""
    modules, loop = attribution.profile.modules, Loop(attribution)
    cost = own_by_module(attribution, loop.weight + np.nan_to_num(loop.device_ns))
    lost_ns = (loop.mean_of(attribution.profile.steps.preempted_ns) or 0) * loop.ranks
    least_ns = _LEAST_EXCESS * cost.sum() + _BY_CHANCE * lost_ns
    levels = np.zeros(len(modules), np.intp)
    for _ in range(_MOST_LEVELS):
        blocks = _fold(modules, levels.tolist())
        order = np.lexsort((cost, blocks.of_module))
        sizes = blocks.sizes.astype(np.intp)
        usual = cost[order][np.cumsum(sizes) - sizes + (sizes - 1) // 2][blocks.of_module]
        stands_out = (cost > _TIMES_ITS_LIKE * usual) & (cost - usual > least_ns)
        if not stands_out.any():
            break
        levels += stands_out
    return blocks


def _fold(modules: list[Module], levels: list[int]) -> Blocks:
    """Modules are alike only if they are of one level of cost."""
    names = [_name(modules, module) for module in modules]
    children: dict[int, list[int]] = {index: [] for index in (NONE, *range(len(modules)))}
    for index, module in enumerate(modules):
        children[module.parent].append(index)

    builds: dict[object, int] = {}
    build = [0] * len(modules)
    for index, module in reversed(list(enumerate(modules))):
        parts = tuple((names[child][0], build[child]) for child in children[index])
        key = module.class_name, module.parameters, parts, levels[index]
        build[index] = builds.setdefault(key, len(builds))

    # Among its siblings, the place of the first that each is folded with.
    place = [0] * len(modules)
    for owner, siblings in children.items():
        firsts: dict[tuple[str, int], int] = {}
        for position, index in enumerate(siblings):
            stem, number = names[index]
            # A trace numbers every module, and does not say whether two Linears are of one size.
            known = modules[index].parameters is not None or bool(children[index]) or not stem
            repeats = number is not None and known and owner != NONE
            place[index] = (
                firsts.setdefault((stem, build[index]), position) if repeats else position
            )

    of_module, members = np.zeros(len(modules), np.int32), dict[tuple[int, int], list[int]]()
    numbers: dict[tuple[int, int], int] = {}
    for index, module in enumerate(modules):
        slot = NONE if module.parent == NONE else int(of_module[module.parent]), place[index]
        of_module[index] = numbers.setdefault(slot, len(numbers))
        members.setdefault(slot, []).append(index)

    sharing = Counter((owner, names[same[0]][0]) for (owner, _), same in members.items())
    folded: list[Module] = []
    for (owner, _), same in members.items():
        first, stem = modules[same[0]], names[same[0]][0]
        known_numbers = sorted({n for index in same if (n := names[index][1]) is not None})
        if len(known_numbers) < 2:
            name = _last_part(modules, first)
        else:
            name = stem + ("*" if sharing[owner, stem] == 1 else _listed(known_numbers))
        path = name if owner == NONE else f"{folded[owner].path}.{name}"
        folded.append(Module(path, first.class_name, owner))
    return Blocks(of_module, folded)


def _last_part(modules: list[Module], module: Module) -> str:
    if module.parent == NONE:
        return module.path
    return module.path.removeprefix(f"{modules[module.parent].path}.")


def _name(modules: list[Module], module: Module) -> tuple[str, int | None]:
    """Its stem and its number."""
    name = _last_part(modules, module)
    match = _NUMBERED.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def _listed(numbers: list[int]) -> str:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] + 1 == number:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return "{" + ",".join(parts if len(parts) <= 3 else [*parts[:2], "…", parts[-1]]) + "}"
