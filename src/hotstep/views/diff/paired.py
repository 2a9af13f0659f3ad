"""The two sides, row for row."""

from dataclasses import dataclass

import numpy as np

from hotstep.model.nodes import NONE, Mask, Measures
from hotstep.model.table import Row
from hotstep.views.analysis.rows import is_measured
from hotstep.views.diff.aspects import Aspect
from hotstep.views.diff.matching import Matcher
from hotstep.views.diff.side import Measured, Side


@dataclass(frozen=True, eq=False)
class Paired:
    labels: list[Row]  # key columns, as after the change, and `moved_from`
    old: Measured
    new: Measured
    added: Mask
    removed: Mask
    has_device: bool  # beside the host's times

    def means(self, measure: str) -> tuple[Measures, Measures]:
        """Before and after, over repeats."""
        return getattr(self.old, measure).mean(axis=0), getattr(self.new, measure).mean(axis=0)

    def where_present(self, measure: str) -> tuple[Measures, Measures]:
        """The means, with NaN on a side that lacks the row."""
        old, new = self.means(measure)
        return np.where(self.added, np.nan, old), np.where(self.removed, np.nan, new)

    def change(self, measure: str) -> Measures:
        old, new = self.means(measure)
        return np.asarray(np.rint(new) - np.rint(old))


def pair(before: Side, after: Side, aspect: Aspect) -> Paired:
    matcher = Matcher(before, after)
    aspect.match(matcher)
    came_from = {new: old for old, new in matcher.pairs.items()}
    pairs = [(came_from.get(new, NONE), new) for new in range(len(after.labels))]
    pairs += [(old, NONE) for old in range(len(before.labels)) if old not in matcher.pairs]
    has_workers = any(label.get("process") for label in (*before.labels, *after.labels))
    labels = []
    for old, new in pairs:
        label = dict(before.labels[old] if new == NONE else after.labels[new])
        moved = NONE not in (old, new) and matcher.moved(old, new)
        label["moved_from"] = _where(before.labels[old]) if moved else None
        if (process := label.pop("process", None)) or has_workers:
            label["process"] = process
        labels.append(label)
    olds, news = np.array(pairs, np.int32).reshape(-1, 2).T
    has_device = not aspect.on_device and all(
        is_measured(s.rows.device_ns) for s in (before, after)
    )
    return Paired(
        labels,
        before.rows.pick(olds),
        after.rows.pick(news),
        olds == NONE,
        news == NONE,
        has_device,
    )


def _where(label: Row) -> str:
    if "path" in label:
        return str(label["path"])
    return f"{label['file']}:{label['line']}" if label["line"] else str(label["file"])
