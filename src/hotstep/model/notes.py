"""A sentence on what was dropped, folded, repaired or guessed, and what it is about."""

from enum import StrEnum
from typing import Self


class Topic(StrEnum):
    """The values are saved in files: add, never rename."""

    GENERAL = "general"  # bears on every view
    STEPS = "steps"  # which rule ended a step, and what lies outside steps
    SCHEDULE = "schedule"  # only some of the steps were recorded
    SAMPLES = "samples"
    OVERHEAD = "overhead"  # what hotstep cost, and took off
    TREE = "tree"  # calls that share a node
    MODULES = "modules"  # how modules were named or nested
    LINES = "lines"  # how well the running line is known
    DEFINITION = "definition"  # what a figure of the JSON means
    DEVICE = "device"
    ROOFLINE = "roofline"  # FLOPs, bytes and peaks
    MEMORY = "memory"
    COMPILATION = "compilation"
    OTHER_PROFILES = "other-profiles"  # the rest of a list too long for a screen
    SKIPPED_FILE = "skipped-file"  # a file in a folder was not read


class Note(str):
    """Code goes by `topic`, never by the words."""

    topic: Topic

    def __new__(cls, text: str, topic: Topic = Topic.GENERAL) -> Self:
        note = super().__new__(cls, text)
        note.topic = topic
        return note


def topic_of(note: str) -> Topic:
    """A plain string is a general note."""
    return note.topic if isinstance(note, Note) else Topic.GENERAL
