"""Brings a .hotstep file of an earlier version up to date.

A new field with a default needs no new version. A new column or a changed meaning does.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from hotstep.formats.manifest import Columns
from hotstep.model.nodes import Nodes
from hotstep.model.notes import Topic
from hotstep.model.steps import Steps

# Version 1's notes had no topic. These are words that they had.
_TOPICS_IN_1 = {
    "steps were recorded": Topic.SCHEDULE,
    "Skipped ": Topic.SKIPPED_FILE,
}


def _from_1(profile: dict[str, Any], columns: Columns) -> None:
    """The columns that version 2 adds were not measured."""
    for name, kind, known in (("nodes", Nodes, "parent"), ("steps", Steps, "index")):
        if table := profile.get(name):
            unmeasured = f"{name}/unmeasured"
            columns[unmeasured] = np.full(len(columns[table[known]]), np.nan)
            profile[name] = {field.name: unmeasured for field in fields(kind)} | table
    profile["note_topics"] = [
        next((topic for words, topic in _TOPICS_IN_1.items() if words in note), Topic.GENERAL)
        for note in profile.get("notes", [])
    ]


# UPGRADES[n] changes version n's profile and columns, in place, into those of version n + 1.
UPGRADES: dict[int, Callable[[dict[str, Any], Columns], None]] = {1: _from_1}
