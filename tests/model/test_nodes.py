"""Walks of the tree, against the plain way to do them."""

import numpy as np
import pytest

from hotstep.model.nodes import KEY_COLUMNS, MEASURE_COLUMNS, NONE, Nodes


@pytest.mark.parametrize("size", [0, 1, 2, 30, 400])
@pytest.mark.parametrize("reach", [1, 3, 400])
def test_outermost_nodes_have_no_ancestor_with_their_key(size, reach):
    random = np.random.default_rng(size + reach)
    parent = [random.integers(max(node - reach, NONE), node) for node in range(size)]
    keys = random.integers(NONE, 12, size)
    columns = dict.fromkeys((*KEY_COLUMNS, *MEASURE_COLUMNS), np.zeros(size))
    nodes = Nodes(**columns | {"parent": np.array(parent, np.int32)})
    above = []
    for node in parent:
        above.append(set() if node == NONE else above[node] | {keys[node]})
    assert nodes.outermost(keys).tolist() == [keys[n] not in above[n] for n in range(size)]
