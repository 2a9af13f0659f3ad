"""Says how steps and samples were found, and what was recorded."""

from hotstep.model.notes import Note, Topic
from hotstep.model.units import counted
from hotstep.record.options import Options
from hotstep.record.steps import Rule, StepFinder

_RULES = {
    Rule.NONE: "No steps were found. Call hotstep.step() at the end of each to have them.",
    Rule.MODULE: "A step ends when an outermost module returns.",
    Rule.OPTIMIZER: "A step ends when the optimizer steps.",
    Rule.EXPLICIT: "A step ends at hotstep.step().",
}
_SEVERAL_THREADS = (
    "The model ran on several threads, and hotstep follows one thread's steps, so there are no "
    "steps or samples. Counts and times cover all threads."
)
_PART_OF_THE_RUN = "Only the part of the run that --every or --steps chose was recorded."


def step_notes(finder: StepFinder, options: Options, found_samples: bool) -> list[str]:
    log = finder.book.log
    if finder.misses_steps:
        return [_SEVERAL_THREADS] + [_PART_OF_THE_RUN] * (log.recorded < log.count)
    notes = [_RULES[finder.rule]]
    if finder.samples_were_given:
        notes.append("Samples are those given to hotstep.step().")
    elif options.samples:
        notes.append(f"Samples are {options.samples} a step, from --samples.")
    elif found_samples:
        notes.append("Samples are the leading dimension of the first tensor given to the model.")
    elif log.count:
        notes.append("No samples were found; pass --samples N, or hotstep.step(samples=N).")
    if log.count and not finder.started:
        notes.append("No batch or module marks the first step's start, so it may hold set-up.")
    if finder.has_evaluated:
        notes.append("Evaluation between training steps is no part of them.")
    if finder.ignored_other_threads:
        notes.append("hotstep.step() was called on several threads; the first one's steps count.")
    if disturbed := finder.book.disturbed:
        notes.append(
            f"hotstep's snapshots ran beside {counted(disturbed, 'step')}, and can slow a step."
        )
    if options.skips_steps and finder.rule < Rule.OPTIMIZER:
        notes.append(
            "The whole run was recorded: --every and --steps need an optimizer, or a call of "
            "hotstep.step() at the end of each step."
        )
    elif log.recorded < log.count:
        said = (
            f"{log.recorded:,} of {log.count:,} steps were recorded, and counts and times cover "
            "those alone. The others were only timed, with any evaluation between them."
        )
        notes.append(Note(said, Topic.SCHEDULE))
    return notes
