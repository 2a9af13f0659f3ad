"""Opens bytes or text as a file would be opened, and compares profiles."""

from dataclasses import fields, is_dataclass

import numpy as np
import pytest

from hotstep import formats, views
from hotstep.errors import HotstepError
from hotstep.formats import exports
from hotstep.formats.source import Source


def read_all(content):
    return formats.read_source(Source.of(content.encode() if isinstance(content, str) else content))


def read(content):
    (profile,) = read_all(content)
    return profile


def exported(profile, to):
    return b"".join(exports.pieces(profile, to))


def refusal(content):
    """The one line that the content is refused with."""
    with pytest.raises(HotstepError) as caught:
        read_all(content)
    message = str(caught.value)
    assert message.startswith("memory") and "; " in message and "\n" not in message
    return message


def rows(profile, view, *keys, **options):
    """Each row's values of these columns, by its name."""
    table = views.view(profile, view, **options)
    return {row["name"]: tuple(row[key] for key in keys) for row in table.rows}


def stack_names(profile):
    return [profile.frames[frame].name for frame in profile.deepest]


def plain(value):
    """A profile or any part of one, as values that compare equal when the content is equal."""
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, np.where(value != value, None, value).tolist()
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    return [plain(item) for item in value] if isinstance(value, list) else value
