"""Adds a measure up by module, with the modules that each calls or owns, each node once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE, Indices, Mask, Measures
from hotstep.views.analysis.attribution import Attribution, at


class ModuleTotals:
    """A context is a chain of module calls. It charges the modules that its caller's does not.

    With `row`, which gives each module's row or NONE, it is rows that are charged and added up.
    """

    def __init__(self, attribution: Attribution, row: Indices | None = None) -> None:
        nodes = attribution.nodes
        self._modules = attribution.profile.modules
        self._row: list[int] = list(range(len(self._modules))) if row is None else row.tolist()
        self._size = max(self._row, default=NONE) + 1
        module_nodes = np.flatnonzero(attribution.profile.is_kind(Kind.MODULE))
        self._called = set(nodes.module[module_nodes].tolist())
        # Whatever module called backward() did not call the modules that backward recomputes.
        above = nodes.of_parent(attribution.module_node)
        above = np.where(above > attribution.backward_node, above, NONE)

        self._callers: list[int] = []
        self._charges: list[list[int]] = []
        contexts: dict[tuple[int, int], int] = {}
        context_of = {NONE: NONE}
        for node, caller, module in zip(
            module_nodes.tolist(),
            above[module_nodes].tolist(),
            nodes.module[module_nodes].tolist(),
            strict=True,
        ):
            key = context_of[caller], module
            if key not in contexts:
                contexts[key] = self._add_context(*key)
            context_of[node] = contexts[key]
        context = np.full(len(nodes), NONE, np.int32)
        context[module_nodes] = [context_of[node] for node in module_nodes.tolist()]
        self._context = at(context, attribution.charged_module_node)

    def sum(self, values: NDArray[Any], where: Mask) -> Measures:
        """One total for each module or row, of the nodes in `where`."""
        if np.isnan(values).all():
            return np.full(self._size, np.nan)
        chosen = where & (self._context != NONE)
        below = np.bincount(self._context[chosen], values[chosen], len(self._callers)).tolist()
        totals = [0.0] * self._size
        for context in reversed(range(len(below))):
            for module in self._charges[context]:
                totals[module] += below[context]
            if self._callers[context] != NONE:
                below[self._callers[context]] += below[context]
        return np.array(totals, np.float64)

    def contexts(self) -> tuple[Indices, list[list[int]]]:
        """Each node's context, and all the modules that each context counts towards."""
        charged: list[list[int]] = []
        for caller, charges in zip(self._callers, self._charges, strict=True):
            charged.append(charges if caller == NONE else [*charged[caller], *charges])
        return self._context, charged

    def _add_context(self, caller: int, module: int) -> int:
        charges, above = {self._row[each] for each in self._with_owners(module)} - {NONE}, caller
        while above != NONE and charges:
            charges.difference_update(self._charges[above])
            above = self._callers[above]
        if not charges:
            return caller
        self._callers.append(caller)
        self._charges.append(sorted(charges))
        return len(self._callers) - 1

    def _with_owners(self, module: int) -> Iterator[int]:
        """A shared module's first name is an accident, so a called owner pays only if it calls."""
        shared = False
        while module != NONE and not (shared and module in self._called):
            yield module
            shared = shared or self._modules[module].shared
            module = self._modules[module].parent
