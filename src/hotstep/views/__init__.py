"""Views turn a Profile into a Table. To add one, write its module and name it in VIEWS."""

import os
from dataclasses import replace
from importlib import import_module
from typing import Any

from hotstep.errors import HotstepError
from hotstep.model.profile import Profile
from hotstep.model.table import Table
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.definition import Options, View
from hotstep.views.analysis.selection import for_screen, select
from hotstep.views.analysis.source import run_facts, sees_everything, standing_notes

VIEWS = {
    "summary": "one screen on where the time went, and what to fix",
    "functions": "Python and built-in functions, as cProfile counts them",
    "lines": "your source, with forward and backward time beside each line",
    "ops": "operators, as torch.profiler names them",
    "modules": "the module tree, forward and backward",
    "stacks": "the deepest stack, and the cycles in it",
    "tree": "the calling-context tree",
    "steps": "each step, by phase",
    "kernels": "kernels and copies on the device",
    "ranks": "each rank's work and waiting, and the straggler",
}

VIEW_FOR_OPTION = {"stack": "ops", "shapes": "ops", "focus": "tree"}


def view(profile: Profile, name: str, **asked: Any) -> Table:
    """The view `name` of a profile. The keywords are the fields of Options."""
    definition, options = _definition(name), _options(asked)
    attribution = Attribution(profile.raw() if options.raw else profile, options.own)
    notes = standing_notes(attribution.profile)
    if reason := definition.lacks(attribution):
        others = f"it can give {', '.join(available(attribution))}"
        if not sees_everything(profile):
            source = options.path or profile.run.title or "this profile"
            raise HotstepError(f"{source}: no {name} view, because {reason}; {others}")
        notes.insert(0, f"This profile has nothing for {name}, because {reason}; {others}.")
    notes += [
        f"--{option} changes nothing here: it is for the {other} view."
        for option, other in VIEW_FOR_OPTION.items()
        if getattr(options, option) and option not in definition.takes
    ]
    table = definition.build(attribution, options)
    if reason:  # whatever rows it has are only of what could not be attributed
        table = replace(table, rows=[], notes=[])
    table = select(table, sort=options.sort, limit=options.limit, filter=options.filter)
    table = replace(table, notes=[*table.notes, *notes], run=run_facts(attribution.profile))
    if definition.screen:
        table.screen = definition.screen(table, attribution, options)
    else:
        table.screen = for_screen(table, limit=options.limit)
    return table


def available(attribution: Attribution) -> list[str]:
    """The views that have something to show of this profile."""
    return [name for name in VIEWS if not _definition(name).lacks(attribution)]


def why_missing(attribution: Attribution, name: str) -> str | None:
    """Why this profile has nothing for a view, as a clause; None if it has something."""
    return _definition(name).lacks(attribution)


def check_name(name: str) -> None:
    if name not in VIEWS:
        raise HotstepError(f"there is no view {name!r}; choose one of {', '.join(VIEWS)}")


def _definition(name: str) -> View:
    check_name(name)
    definition: View = import_module(f"hotstep.views.{name}").VIEW
    return definition


def _options(asked: dict[str, Any]) -> Options:
    given = {name: value for name, value in asked.items() if value is not None}
    for name in ("limit", "stack"):
        if not isinstance(value := given.get(name, 0), int) or value < 0:
            raise HotstepError(f"{name} is {value!r}; give a whole number, 0 or more")
    own = given.get("own", ())
    paths = [own] if isinstance(own, str | os.PathLike) else own
    given["own"] = tuple(os.fspath(path) for path in paths)
    return Options(**given)
