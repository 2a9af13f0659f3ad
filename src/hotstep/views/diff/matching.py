"""Which row before is which row after, although code may have moved.

Each view pairs rows in passes, from the strongest evidence to the weakest.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from hotstep.model.nodes import NONE, Indices, Mask, Measures
from hotstep.model.table import Row
from hotstep.views.analysis.rows import is_measured
from hotstep.views.diff.side import Measured, Side

Key = Callable[[Row], Hashable | None]  # None keeps the row out of the pass

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_WRAPPER = re.compile(r"\.(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\b")
_TIMES_APART = 2  # at most, for a function to be recognised by its times
_CALLS_APART = 1.02
_SHORTEST_TELLING_SOURCE = 16
_MOST_CANDIDATES = 10_000


class Matcher:
    def __init__(self, before: Side, after: Side) -> None:
        self.before, self.after = before, after
        self.pairs: dict[int, int] = {}
        self._files = [{row.get("file") for row in side.labels} for side in (before, after)]
        self._traits = [
            np.mean([side.rows.calls, side.rows.mean_ns, side.rows.total_ns], axis=1).T.tolist()
            for side in (before, after)
        ]

    def pair(self, key: Key, evidence: Callable[[int, int], bool] | None = None) -> None:
        """Pairs rows that are still single and have the same key, in the same process."""
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        taken = set(self.pairs), set(self.pairs.values())
        for which, side in enumerate((self.before, self.after)):
            single = [index for index in range(len(side.labels)) if index not in taken[which]]
            for index in sorted(single, key=lambda index: side.labels[index].get("line") or 0):
                if (found := key(side.labels[index])) is not None:
                    groups[side.labels[index].get("process"), found][which].append(index)
        for olds, news in groups.values():
            if len(olds) == len(news) and not evidence:
                # In their order, since a line added above them all gives one the other's number.
                self.pairs.update(zip(olds, news, strict=True))
            elif len(olds) * len(news) <= _MOST_CANDIDATES:
                candidates = [
                    pair for pair in product(olds, news) if not evidence or evidence(*pair)
                ]
                used = set()
                for old, new in sorted(candidates, key=self._unlikeness):
                    if old not in self.pairs and new not in used:
                        self.pairs[old] = new
                        used.add(new)

    def pair_in_files(self, key: Key) -> None:
        """Pairs within the same file, or within one that was moved or renamed."""

        def in_file(name_of: Callable[[str], str | None], row: Row) -> Hashable | None:
            file, found = name_of(row["file"] or ""), key(row)
            return None if file is None or found is None else (file, found)

        def ending(parts: int, file: str) -> str | None:
            return None if self._on_both_sides(file) else "/".join(_parts(file)[-parts:])

        self.pair(partial(in_file, str))
        for parts in (4, 3, 2, 1):
            self.pair(partial(in_file, partial(ending, parts)))
        self.pair(partial(in_file, self._renamed(key).get))

    def behave_alike(self, old: int, new: int) -> bool:
        """Whether two functions have more than a name in common."""
        calls, self_ns, total_ns = self._ratios(old, new)
        near = self.before.neighbours[old], self.after.neighbours[new]
        shared, either = near[0] & near[1], near[0] | near[1]
        if calls > _CALLS_APART or (all(near) and not shared):
            return False
        same_company = len(shared) >= 2 and len(shared) >= 0.6 * len(either)
        took_time = self._traits[0][old][1] > 0
        return same_company or (took_time and max(self_ns, total_ns) <= _TIMES_APART)

    def moved(self, old: int, new: int) -> bool:
        """Another checkout or another environment is no move."""
        was, now = self.before.labels[old], self.after.labels[new]
        if "path" in was:
            return bool(was["path"] != now["path"])
        if not was.get("file") or not now.get("file"):
            return False
        relined = was["line"] and now["line"] and was["line"] != now["line"]
        refiled = was["file"] != now["file"] and (
            _parts(was["file"])[-1] != _parts(now["file"])[-1]
            or self._on_both_sides(was["file"])
            or self._on_both_sides(now["file"])
        )
        return bool(relined or refiled)

    def _on_both_sides(self, file: str) -> bool:
        return all(file in files for files in self._files)

    def _renamed(self, key: Key) -> dict[str, str]:
        """One name for a file that is gone and a new one that holds most of the same things."""
        paired = set(self.pairs), set(self.pairs.values())
        holds: list[dict[str, set[Hashable]]] = [defaultdict(set), defaultdict(set)]
        for which, side in enumerate((self.before, self.after)):
            known = {side.labels[index]["file"] for index in paired[which]}
            for row in side.labels:
                if (
                    row["file"]
                    and row["file"] not in known
                    and not self._on_both_sides(row["file"])
                ):
                    holds[which][row["file"]].add(key(row))
        holders = defaultdict(list)
        for file, things in holds[1].items():
            for thing in things - {None}:
                holders[thing].append(file)
        names: dict[str, str] = {}
        for old, things in holds[0].items():
            shared = Counter(file for thing in things for file in holders[thing])
            for new, count in shared.most_common(1):
                if count >= max(2, 0.6 * len(things | holds[1][new])) and new not in names:
                    names[old] = names[new] = new
        return names

    def _ratios(self, old: int, new: int) -> list[float]:
        """Of calls, self time and total time, the greater over the lesser; 1 if unknown."""
        traits = zip(self._traits[0][old], self._traits[1][new], strict=True)
        return [
            1 if math.isnan(a + b) else (max(a, b) + 1e-6) / (min(a, b) + 1e-6) for a, b in traits
        ]

    def _unlikeness(self, pair: tuple[int, int]) -> float:
        calls, self_ns, total_ns = (min(math.log(ratio), 3) for ratio in self._ratios(*pair))
        was, now = self.before.labels[pair[0]], self.after.labels[pair[1]]
        return 2 * calls + self_ns + total_ns + (was.get("line") != now.get("line"))


@dataclass(frozen=True, eq=False)
class Paired:
    """The two sides, row for row."""

    labels: list[Row]  # key columns, as after the change, and `moved_from`
    before: Side
    after: Side
    olds: Indices  # each row's place in `before`; NONE if it was added
    news: Indices
    old: Measured
    new: Measured

    @property
    def added(self) -> Mask:
        return np.asarray(self.olds == NONE)

    @property
    def removed(self) -> Mask:
        return np.asarray(self.news == NONE)

    @property
    def uncounted(self) -> Mask:
        """Rows that took time without a call on one side, as a module in a compiled graph does."""
        old, new = (
            (calls == 0) & (ns > 0)
            for calls, ns in zip(self.means("calls"), self.means("mean_ns"), strict=True)
        )
        return np.asarray((old != new) & ~self.added & ~self.removed)

    @property
    def has_device(self) -> bool:
        return all(map(is_measured, self.both("device_ns")))

    def both(self, measure: str) -> list[Measures]:
        return [getattr(self.old, measure), getattr(self.new, measure)]

    def means(self, measure: str) -> tuple[Measures, Measures]:
        """Before and after, over repeats."""
        old, new = self.both(measure)
        return old.mean(axis=0), new.mean(axis=0)

    def where_present(self, measure: str) -> tuple[Measures, Measures]:
        """The means, with NaN on a side that lacks the row."""
        old, new = self.means(measure)
        return np.where(self.added, np.nan, old), np.where(self.removed, np.nan, new)

    def change(self, measure: str) -> Measures:
        old, new = self.means(measure)
        return np.asarray(np.rint(new) - np.rint(old))


def pair(before: Side, after: Side, match: Callable[[Matcher], None]) -> Paired:
    matcher = Matcher(before, after)
    match(matcher)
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
    return Paired(labels, before, after, olds, news, before.rows.pick(olds), after.rows.pick(news))


def _where(label: Row) -> str:
    if "path" in label:
        return str(label["path"])
    return f"{label['file']}:{label['line']}" if label["line"] else str(label["file"])


def _parts(file: str) -> list[str]:
    return re.split(r"[/\\]", file)


def by_name(matcher: Matcher) -> None:
    matcher.pair(lambda row: (row["name"], row.get("kind")))


def classes(matcher: Matcher) -> None:
    matcher.pair(lambda row: row["class"])


def modules(matcher: Matcher) -> None:
    def within_root(row: Row) -> Hashable | None:
        path = _WRAPPER.sub("", row["path"]).partition(".")[2]
        return None if path in ("", "module") else (path.removeprefix("module."), row["class"])

    matcher.pair(lambda row: row["path"])
    # The model was renamed, or wrapped by torch.compile, DDP or FSDP.
    matcher.pair(within_root)
    matcher.pair(lambda row: row["class"], partial(_is_root_of_either, matcher))


def _is_root_of_either(matcher: Matcher, old: int, new: int) -> bool:
    paths = matcher.before.labels[old]["path"], matcher.after.labels[new]["path"]
    return all(_WRAPPER.sub("", path).removesuffix(".module").count(".") == 0 for path in paths)


def functions(matcher: Matcher) -> None:
    name = _naming(matcher, "name")
    matcher.pair_in_files(name)
    matcher.pair(lambda row: name(row) if row["file"] else None, matcher.behave_alike)


def lines(matcher: Matcher) -> None:
    function = _naming(matcher, "function")
    if not all(any(row["source"] for row in s.labels) for s in (matcher.before, matcher.after)):
        matcher.pair_in_files(function)
        return

    def telling(row: Row) -> Hashable | None:
        return row["source"] if len(row["source"] or "") >= _SHORTEST_TELLING_SOURCE else None

    matcher.pair_in_files(lambda row: (function(row), row["source"]))
    matcher.pair(lambda row: (function(row), row["source"]) if row["source"] else None)
    matcher.pair(telling)


def _naming(matcher: Matcher, column: str) -> Key:
    """cProfile calls `Net.forward` just `forward`, so beside it names lose their classes."""
    qualified = all(
        any(row["file"] and "." in row[column] for row in side.labels)
        for side in (matcher.before, matcher.after)
    )

    def name(row: Row) -> str:
        text = _ADDRESS.sub("", row[column])
        return text if qualified or not row["file"] else text.rpartition(".")[2]

    return name
