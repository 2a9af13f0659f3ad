"""What the reader should know before trusting a comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from hotstep.model.notes import Note, Topic, topic_of
from hotstep.model.profile import Profile
from hotstep.model.run import Run
from hotstep.model.units import counted
from hotstep.views.analysis.rows import is_measured
from hotstep.views.diff.run_times import has_steady, steps_compared


def warnings(before: Sequence[Profile], after: Sequence[Profile]) -> Iterator[str]:
    facts = [[_facts(profile) for profile in side] for side in (before, after)]
    for name in dict.fromkeys(name for side in facts for run in side for name in run):
        old, new = (sorted({run[name] for run in side if name in run}) for side in facts)
        if old and new and (old != new or len(old) > 1):
            yield (
                f"Warning: the runs differ in {name}: {' and '.join(old)} before, "
                f"{' and '.join(new)} after."
            )
    gaps = [any(is_measured(p.steps.between_ns) for p in side) for side in (before, after)]
    if gaps[0] != gaps[1] and all(len(profile.steps) for profile in (*before, *after)):
        when = "before" if gaps[0] else "after"
        yield f"Warning: only the profile {when} has the time between steps, so it is left out."
    for when, side in (("before", before), ("after", after)):
        if not all(profile.run.finished for profile in side):
            yield f"Warning: the profile {when} is a snapshot of a program that had not finished."


def on_equal_terms(sides: Sequence[Sequence[Profile]]) -> list[list[Profile]]:
    """The profiles, with only what they all measured: the rest would pass for a change."""
    profiles = [profile for side in sides for profile in side]
    if not any(is_measured(profile.nodes.self_ns) for profile in profiles):  # only totals
        return [
            [replace(p, nodes=replace(p.nodes, self_ns=p.nodes.cumulative_ns)) for p in side]
            for side in sides
        ]
    if len({is_measured(p.steps.between_ns) for p in profiles if len(p.steps)}) < 2:
        return [list(side) for side in sides]

    def without_gaps(profile: Profile) -> Profile:
        nodes, steps = profile.nodes, profile.steps
        no_nodes, no_steps = np.full(len(nodes), np.nan), np.full(len(steps), np.nan)
        nodes = replace(nodes, between_calls=no_nodes, between_self_ns=no_nodes)
        steps = replace(steps, between_ns=no_steps, cpu_ns=no_steps, preempted_ns=no_steps)
        return replace(profile, nodes=nodes, steps=steps)

    return [list(map(without_gaps, side)) for side in sides]


def _facts(profile: Profile) -> dict[str, str]:
    run = profile.run
    facts = {f"{name} version": version for name, version in run.versions.items()} | run.hardware
    facts |= {"source": run.collector, "ranks": str(max(len(profile.ranks), 1))}
    for name, value in asdict(run.switches).items():
        if value is not None and name not in facts:
            facts[name] = "on" if value is True else str(value or "off")
    if samples := _samples_a_step(run):
        facts["samples a step"] = f"{samples:.3g}" if samples < 100 else f"{samples:,.0f}"
    return facts


def _samples_a_step(run: Run) -> float | None:
    return run.samples / run.steps if run.samples and run.steps else None


def basis(before: Sequence[Profile], after: Sequence[Profile], per_step: bool) -> Iterator[str]:
    """Whether steps or whole runs are compared."""
    old, new = (min(steps_compared(profile) for profile in side) for side in (before, after))
    if per_step:
        steady = all(has_steady(profile) for profile in (*before, *after))
        if (lengths := (before[0].run.steps, after[0].run.steps))[0] != lengths[1]:
            yield (
                f"The runs differ in length ({counted(lengths[0] or old, 'step')} before, "
                f"{lengths[1] or new:,} after), so a step is compared with a step."
            )
        yield (
            f"Times and calls are for one step, the mean of {old:,} before and {new:,} after, "
            + ("without set-up and warm-up." if steady else "with any set-up and warm-up in them.")
        )
    elif old or new:
        yield (
            f"Only the profile {'before' if old else 'after'} has steps, so whole runs are "
            "compared; they may differ in length."
        )


def own_notes(before: Sequence[Profile], after: Sequence[Profile]) -> Iterator[Note]:
    """What the readers dropped, repaired or guessed."""
    old, new = ({note: None for p in side for note in p.notes} for side in (before, after))
    for note in old | new:
        if note in old and note in new:
            yield Note(note, topic_of(note))
        else:
            # Runs whose steps end by different rules are hard to compare.
            topic = Topic.GENERAL if topic_of(note) == Topic.STEPS else topic_of(note)
            yield Note(f"{'Before' if note in old else 'After'}: {note}", topic)
