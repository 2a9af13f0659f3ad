"""Finds the functions that dynamo rewrote, which call graphs and run the rest eagerly."""

import re
from functools import cached_property

import numpy as np

from hotstep.model import torch_names as names
from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE, Mask
from hotstep.model.profile import Profile


class Rewritten:
    def __init__(self, profile: Profile) -> None:
        self._profile, self._nodes = profile, profile.nodes

    def _named(self, *starts: str) -> Mask:
        found = [frame.name.startswith(starts) for frame in self._profile.frames]
        return np.array(found, bool)[self._nodes.frame]

    def _in_files(self, pattern: str) -> Mask:
        frames = self._profile.frames
        files = {file for file in {frame.file for frame in frames} if re.search(pattern, file)}
        return np.array([frame.file in files for frame in frames], bool)[self._nodes.frame]

    @cached_property
    def regions(self) -> Mask:
        """The operators around them."""
        return self._named(names.COMPILED_REGION) & self._profile.is_kind(Kind.OPERATOR)

    @cached_property
    def functions(self) -> Mask:
        return self._profile.is_kind(Kind.PYTHON) & self._nodes.of_parent(self.regions, False)

    @cached_property
    def entries(self) -> Mask:
        """Where dynamo is switched on."""
        return self._named(names.DYNAMO_ENTRY)

    @cached_property
    def graphs(self) -> Mask:
        """The functions that run a graph, of any backend."""
        return self._in_files(f"{names.GRAPH_FILES}|{names.WRAPPER_FILE}")

    @cached_property
    def in_wrapper(self) -> Mask:
        """Inductor's generated code, and all that it called."""
        return np.asarray(self._nodes.nearest(self._in_files(names.WRAPPER_FILE)) != NONE)

    @cached_property
    def added_calls(self) -> Mask:
        """The nodes that such a function called, but that its source does not: of graphs, guards
        and the function's rest. They are given the line of a graph break, which is not theirs."""
        nodes = self._nodes
        if not self.functions.any():
            return self.functions
        function = nodes.of_parent(nodes.nearest(self._profile.is_kind(Kind.PYTHON, Kind.SCRIPT)))
        call = nodes.nearest(nodes.of_parent(self.functions, False))
        helpers = self._in_files(names.DYNAMO_HELPERS_FILE) | self._named(*names.COMPILED_ENTRY)
        is_added = np.append(self.regions | helpers, False)
        is_added[call[self.graphs]] = True
        # Some helpers have two wrappers, which switch dynamo off.
        is_added[call[helpers & (nodes.of_parent(nodes.parent) == call)]] = True
        return np.asarray(is_added[call] & (call != NONE) & self.functions[function])
