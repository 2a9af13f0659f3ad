import random

import numpy as np
import pytest

from hotstep.model.call_paths import merge_call_paths
from hotstep.model.nodes import NONE


@pytest.mark.parametrize("seed", range(20))
def test_nodes_share_a_path_when_their_shown_keys_agree_from_the_root(seed):
    chance = random.Random(seed)
    parent = [chance.randrange(NONE, node) for node in range(seed * 10)]
    key = [chance.randrange(3) << 40 for _ in parent]
    shown = [chance.random() < 0.7 for _ in parent]
    spelt = {NONE: ()}
    for node, above in enumerate(parent):
        spelt[node] = (*spelt[above], key[node]) if shown[node] else spelt[above]
    distinct = list(dict.fromkeys(spelt.values()))

    paths = merge_call_paths(np.array(parent, np.int32), np.array(key), np.array(shown, bool))
    assert [distinct[path] for path in paths.of_node] == list(spelt.values())[1:]
    assert [spelt[node] for node in paths.first_node] == distinct
    assert [distinct[path] for path in paths.parent[1:]] == [each[:-1] for each in distinct[1:]]
    assert paths.subtree_sums(paths.sum(np.ones(len(parent))))[0] == len(parent)
    lineage = [[distinct.index(p[: n + 1]) for n in range(len(p))] for p in distinct[1:]]
    assert paths.depth_first() == [each[-1] for each in sorted(lineage)]
