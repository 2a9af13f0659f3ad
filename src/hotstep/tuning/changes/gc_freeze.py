"""Takes the objects of set-up out of the garbage collector's sight."""

from typing import Any

from hotstep.tuning.changes.change import IDENTICAL, Change, Option, Plan
from hotstep.tuning.evidence import Evidence
from hotstep.tuning.runtime import around_models


def gc_freeze() -> None:
    """When a model is first called, exempt all that set-up made from garbage collection."""
    import functools
    import gc

    @functools.cache
    def freeze_once() -> None:
        gc.collect()
        gc.freeze()

    def frozen(call: Any, model: Any, args: Any, kwargs: Any) -> Any:
        freeze_once()
        return call(model, *args, **kwargs)

    around_models(frozen)


def plan(evidence: Evidence) -> Plan | str:
    share = evidence.facts.collecting
    option = Option("Before the loop: `gc.collect(); gc.freeze()`.", "model")
    return Plan([option], share * 0.8, f"garbage collection takes {share:.0%}")


CHANGE = Change("gc-freeze", gc_freeze, plan, IDENTICAL)
