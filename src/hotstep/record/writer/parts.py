"""Joins the parts of one process's recording.

A new part begins at a `hotstep.profile()` block inside `hotstep run`, and where the native
collector gives way to the fallback.
"""

from dataclasses import replace

from hotstep.model.merge import join_windows
from hotstep.model.notes import Topic, topic_of
from hotstep.model.profile import Profile
from hotstep.model.run import Accounting

_COUNTS = (
    *("wall_ns", "steps", "recorded_steps", "steady_steps", "device_steps"),
    *("samples", "recorded_samples", "overhead_ns"),
)
_NOTHING = Accounting(0, 0, 0, 0, 0)


def joined(earlier: Profile | None, later: Profile | None) -> Profile | None:
    if earlier is None or later is None:
        return earlier or later
    # One that has no steps would contradict the other's notes on them.
    if not earlier.run.steps:
        earlier = _without_notes_on_steps(earlier)
    elif not later.run.steps:
        later = _without_notes_on_steps(later)
    whole = join_windows([earlier, later])
    run = replace(
        later.run,
        **{name: getattr(whole.run, name) for name in _COUNTS},
        evaluated=earlier.run.evaluated or later.run.evaluated,
        accounting=_accounting(earlier, later),
    )
    return replace(whole, run=run)


def _without_notes_on_steps(profile: Profile) -> Profile:
    dropped = (Topic.STEPS, Topic.SAMPLES, Topic.SCHEDULE)
    return replace(profile, notes=[note for note in profile.notes if topic_of(note) not in dropped])


def _accounting(earlier: Profile, later: Profile) -> Accounting:
    first, second = earlier.run.accounting or _NOTHING, later.run.accounting or _NOTHING
    if not earlier.run.steps:
        imports, setup = first.imports_ns + second.imports_ns, first.setup_ns + second.setup_ns
        return replace(second, imports_ns=imports, setup_ns=setup)
    since_last_step = first.after_ns + second.imports_ns + second.setup_ns
    if not later.run.steps:
        return replace(first, after_ns=since_last_step)
    between = first.between_steps_ns + since_last_step + second.between_steps_ns
    steps = first.steps_ns + second.steps_ns
    return replace(first, steps_ns=steps, between_steps_ns=between, after_ns=second.after_ns)
