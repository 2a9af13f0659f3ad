"""The change of the whole, as a verdict for scripts and as sentences for people."""

from dataclasses import dataclass

from hotstep.model.table import Table
from hotstep.model.units import counted, duration
from hotstep.views.analysis.rows import whole
from hotstep.views.diff.aspects import Aspect
from hotstep.views.diff.noise import Judgement
from hotstep.views.diff.side import Side

_SHIFT_WORTH_A_MENTION = 0.02


@dataclass(frozen=True)
class Overall:
    """The JSON's `overall`."""

    verdict: str = "unknown"
    before_ns: int | None = None
    after_ns: int | None = None
    change_percent: float | None = None
    clear_percent: float | None = None
    shared_shift_percent: float | None = None
    per_step: bool = False
    before_repeats: int = 1
    after_repeats: int = 1


def describe_overall(
    table: Table,
    before: Side,
    after: Side,
    judgement: Judgement,
    repeated_change: float | None,
    clear_ns: float,
    aspect: Aspect,
    per_step: bool,
) -> None:
    """`repeated_change` is what repeats show of the whole, and `clear_ns` what the rows do."""
    old_ns, new_ns = float(before.whole_ns.mean()), float(after.whole_ns.mean())
    change = new_ns / old_ns - 1 if old_ns else None
    shift = None if judgement.shift is None else judgement.shift - 1
    repeated = before.repeats + after.repeats > 2
    clear = repeated_change
    if clear is None and judgement.known.any():
        material = judgement.whole_ns and abs(clear_ns) >= judgement.least_ns
        clear = clear_ns / judgement.whole_ns if material else 0.0
    if clear:
        verdict = "slower" if clear > 0 else "faster"
    elif clear is None or max(abs(shift or 0), abs(change or 0) / 2) > judgement.least_change:
        verdict = "unknown"
    else:
        verdict = "same"
    table.beside["overall"] = vars(
        Overall(
            verdict,
            whole(old_ns),
            whole(new_ns),
            _percent(change),
            _percent(clear),
            _percent(shift),
            per_step=per_step,
            before_repeats=before.repeats,
            after_repeats=after.repeats,
        )
    )

    subject = "A step" if per_step else "The run"
    if aspect.on_device:
        subject = "A step's device time" if per_step else "Device time"
    by = "" if change is None else f" ({change:+.1%})"
    table.lead = [f"{subject} went from {duration(old_ns)} to {duration(new_ns)}{by}."]
    if clear:
        evidence = "The repeats set" if repeated_change else "Rows' own changes set"
        table.lead.append(f"{verdict.capitalize()}. {evidence} {clear:+.1%} clear of noise.")
    elif clear is None:
        table.lead.append("One run a side, with no sampled steps, gives no measure of noise.")
        table.notes.append("For verdicts, give each side as a folder of repeats.")
    else:
        table.lead.append("No change of the whole stands clear of noise.")
    if shift is not None and clear is not None and abs(shift) >= _SHIFT_WORTH_A_MENTION:
        sentence = f"All rows share a shift of {shift:+.1%}, and are judged apart from it."
        if not repeated_change:
            more = "More" if repeated else "Folders of"
            sentence += f" It may be the machine's. {more} repeats can tell."
        table.lead.append(sentence)
    if repeated:
        runs = f"{counted(before.repeats, 'run')} before and {after.repeats} after"
        table.notes.append(f"Figures are means of {runs}.")
    if before.ranks > 1 or after.ranks > 1:
        table.notes.append("Rows are summed over ranks, and the whole is a rank's.")
    if judgement.known.any():
        table.notes.append(
            f"A row is the same unless its own change reaches {judgement.least_change:.0%} of it "
            f"and {duration(round(judgement.least_ns))}, and is more than its noise."
        )


def _percent(fraction: float | None) -> float | None:
    return None if fraction is None else round(100 * fraction, 3)
