"""What the reader should know before trusting a comparison."""

from collections.abc import Iterator, Sequence

from hotstep.model.profile import Profile
from hotstep.model.run import Run
from hotstep.model.units import counted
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
    for when, side in (("before", before), ("after", after)):
        if not all(profile.run.finished for profile in side):
            yield f"Warning: the profile {when} is a snapshot of a program that had not finished."


def _facts(profile: Profile) -> dict[str, str]:
    run = profile.run
    facts = {f"{name} version": version for name, version in run.versions.items()} | run.hardware
    facts |= {"source": run.collector, "ranks": str(max(len(profile.ranks), 1))}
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


def own_notes(before: Sequence[Profile], after: Sequence[Profile]) -> Iterator[str]:
    """What the readers dropped, repaired or guessed."""
    old, new = ({note: None for p in side for note in p.notes} for side in (before, after))
    for note in old | new:
        yield (
            note
            if note in old and note in new
            else f"{'Before' if note in old else 'After'}: {note}"
        )
