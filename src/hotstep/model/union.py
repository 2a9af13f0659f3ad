"""The tree that holds every node of several profiles, once."""

from dataclasses import replace

import numpy as np

from hotstep.model.frames import Frame
from hotstep.model.identity import number_in_order, path_hashes, renumbered
from hotstep.model.nodes import KEY_COLUMNS, Indices
from hotstep.model.profile import Profile
from hotstep.model.run import Module, in_tree_order


class Union:
    """Numbers of nodes and frames never change once given, so profiles can be let go."""

    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._shapes: dict[str, int] = {}
        self._module_paths: dict[str, int] = {}
        self._modules: list[Module] = []
        self._nodes: dict[int, int] = {}
        self._keys = [np.empty((len(KEY_COLUMNS), 0), np.int32)]

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, profile: Profile) -> tuple[Indices, list[int]]:
        """Where the profile's nodes and frames are in the union."""
        nodes = profile.nodes
        frames = [self._frames.setdefault(frame, len(self._frames)) for frame in profile.frames]
        shapes = [self._shapes.setdefault(text, len(self._shapes)) for text in profile.shapes]
        keys = {name: getattr(nodes, name) for name in KEY_COLUMNS}
        keys["frame"] = renumbered(nodes.frame, frames)
        keys["shapes"] = renumbered(nodes.shapes, shapes)
        keys["module"] = renumbered(nodes.module, self._add_modules(profile.modules))
        own = (column for name, column in keys.items() if name not in ("parent", "origin"))
        hashes = path_hashes(nodes.parent, nodes.levels, own, nodes.origin)
        number, first = number_in_order(hashes)
        known, before = self._nodes, len(self)
        found = np.array(
            [known.setdefault(h, len(known)) for h in hashes[first].tolist()], np.int32
        )
        place = found[number]
        keys["parent"] = renumbered(nodes.parent, place)
        keys["origin"] = renumbered(nodes.origin, place)
        new = first[found >= before]
        self._keys.append(np.array([keys[name][new] for name in KEY_COLUMNS], np.int32))
        return place, frames

    def tables(self) -> tuple[dict[str, Indices], list[Frame], list[Module], list[str]]:
        """The key columns of the nodes, and the frames, modules and shapes that they index."""
        keys = dict(zip(KEY_COLUMNS, np.concatenate(self._keys, axis=1), strict=True))
        modules, moved = in_tree_order(self._modules)
        keys["module"] = renumbered(keys["module"], moved)
        return keys, list(self._frames), modules, list(self._shapes)

    def _add_modules(self, modules: list[Module]) -> list[int]:
        places: list[int] = []
        for module in modules:
            place = self._module_paths.setdefault(module.path, len(self._modules))
            if place == len(self._modules):
                owner = places[module.parent] if module.parent >= 0 else module.parent
                self._modules.append(replace(module, parent=owner))
            places.append(place)
        return places
