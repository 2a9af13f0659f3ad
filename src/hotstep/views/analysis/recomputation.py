"""Finds where torch.utils.checkpoint runs a forward pass again, by its frames."""

import numpy as np

from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE, Indices, Mask
from hotstep.model.profile import Profile
from hotstep.model.torch_names import (
    CHECKPOINT_ENTRY,
    CHECKPOINT_FILE,
    CHECKPOINT_RECOMPUTE,
    CHECKPOINT_UNPACK,
)


class Recomputation:
    """A module that is called again needs none of this; the operators between modules do."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._nodes = profile, profile.nodes
        self._names = {
            index: frame.name.rpartition(".")[2]
            for index, frame in enumerate(profile.frames)
            if frame.kind == Kind.PYTHON and frame.file.replace("\\", "/").endswith(CHECKPOINT_FILE)
        }
        self._is_reentrant = self._frames("backward")
        self._is_root = self._is_reentrant | self._frames(CHECKPOINT_RECOMPUTE)

    def _frames(self, name: str) -> Mask:
        return np.isin(self._nodes.frame, [i for i, own in self._names.items() if own == name])

    def entrances(self) -> Mask:
        """Frames that call the checkpointed code from inside an operator."""
        return self._is_root | self._frames("forward")

    def members(self, backward_node: Indices) -> Mask:
        """The nodes of a second forward pass."""
        if not self._is_root.any():
            return self._is_root
        nodes, profile = self._nodes, self._profile
        root = nodes.nearest(self._is_root)
        # The re-entrant kind goes on to run the backward pass of what it recomputed.
        is_engine = np.array([frame.name == "backward" for frame in profile.frames])[nodes.frame]
        engine = nodes.nearest(is_engine & nodes.of_parent(self._is_reentrant, False))
        return np.asarray((root > backward_node) & (root > engine) & (backward_node != NONE))

    def modules(self, module_node: Indices, backward_node: Indices) -> Indices:
        """`module_node`, with a second forward pass put in the module that made the checkpoint."""
        if not self._is_root.any():
            return module_node
        nodes = self._nodes
        root = nodes.nearest(self._is_root)
        made, unpacks = (
            nodes.nearest(self._frames(CHECKPOINT_ENTRY)),
            self._frames(CHECKPOINT_UNPACK),
        )
        homes: dict[int, int] = {}

        def module_of(node: int) -> int:
            nearest = int(module_node[node])
            return homes.get(int(root[node]), nearest) if root[node] > nearest else nearest

        for node in np.flatnonzero(self._is_root & (backward_node != NONE)).tolist():
            backward = backward_node[node]
            if (place := int(nodes.origin[backward])) == NONE:
                continue
            # The operator that asked for its tensors lies within the checkpoint. If that one's
            # inputs have to be recomputed first, each further hook is of a checkpoint further out.
            above = nodes.parent[node]
            while above > backward and not self._is_reentrant[node]:
                if unpacks[above] and made[place] != NONE:
                    place = int(nodes.parent[made[place]])
                above = nodes.parent[above]
            homes[node] = module_of(place)
        home = module_node.copy()
        home[list(homes)] = list(homes.values())
        return np.where(root > module_node, home[root], module_node).astype(np.int32)
