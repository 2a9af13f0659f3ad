"""Spells out call paths one after another, holding only the one in hand."""

from collections.abc import Callable, Iterator

import numpy as np

from hotstep.model.call_paths import CallPaths
from hotstep.model.frames import Kind
from hotstep.model.nodes import Indices, Mask
from hotstep.model.profile import Profile


def callers(profile: Profile, *, headings: bool = True) -> Indices:
    """What is above each node in its stack. A process or thread is, only if there are several."""
    nodes = profile.nodes
    in_stacks = np.ones(len(nodes), bool)
    for kind in (Kind.PROCESS, Kind.THREAD):
        if not headings or len(np.unique(nodes.frame[profile.is_kind(kind)])) == 1:
            in_stacks &= ~profile.is_kind(kind)
    return nodes.of_parent(nodes.nearest(in_stacks))


def leading_to(paths: CallPaths, wanted: Mask) -> list[int]:
    """The wanted paths and their parents, depth first."""
    needed = paths.subtree_sums(wanted) > 0
    return [path for path in paths.depth_first() if needed[path]]


def spell(
    paths: CallPaths, order: list[int], wanted: Mask, word: Callable[[int], bytes]
) -> Iterator[tuple[int, bytes]]:
    """Each wanted path of a depth-first order, as its parent's spelling and then its own word."""
    spelling, ends = bytearray(), [0]
    for path in order:
        del ends[paths.depth[path] :]
        spelling[ends[-1] :] = word(path)
        ends.append(len(spelling))
        if wanted[path]:
            yield path, bytes(spelling)
