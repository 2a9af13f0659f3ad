"""pprof's gzipped protocol buffer. The field numbers are those of its profile.proto."""

import gzip
from collections.abc import Iterable
from itertools import zip_longest

from hotstep.formats.exports.metrics import Metric, Stacks, encodable, metrics, name_of, whole
from hotstep.model.frames import Kind
from hotstep.model.profile import Profile

_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING = range(1, 7)
_DURATION, _DEFAULT_SAMPLE_TYPE = 10, 14
_LARGEST = 2**63 - 1


def render(profile: Profile) -> bytes:
    strings = {"": 0}

    def string(text: str) -> int:
        return strings.setdefault(text, len(strings))

    measured = metrics(profile)
    default = measured[0].name
    if any(calls := whole(profile.nodes.calls)):
        measured.insert(0, Metric("calls", "count", calls))
    parts = [_bytes(_SAMPLE_TYPE, _numbers(string(m.name), string(m.unit))) for m in measured]
    locations: dict[tuple[int, int], int] = {}
    parts += _samples(profile, measured, locations)
    # A mapping that has its functions already keeps pprof from looking for a binary.
    mapping = _numbers(1, 0, 0, 0, string(encodable(profile.run.title)), 0, 1, 1, 1)
    parts.append(_bytes(_MAPPING, mapping))
    for (frame, line), location in locations.items():
        place = _numbers(location, 1) + _bytes(4, _numbers(frame + 1, line))
        parts.append(_bytes(_LOCATION, place))
    for index in dict.fromkeys(frame for frame, _ in locations):
        each = profile.frames[index]
        # With no system name, pprof does not take <module> for a C++ template and strip it.
        name, file = string(name_of(each)), string(encodable(each.file))
        parts.append(_bytes(_FUNCTION, _numbers(index + 1, name, 0, file, each.line)))
    parts.append(_number(_DURATION, profile.run.wall_ns or 0))
    parts.append(_number(_DEFAULT_SAMPLE_TYPE, string(default)))
    parts += [_bytes(_STRING, text.encode()) for text in strings]
    return gzip.compress(b"".join(parts), compresslevel=6, mtime=0)


def _samples(
    profile: Profile, measured: list[Metric], locations: dict[tuple[int, int], int]
) -> Iterable[bytes]:
    """Adds each (frame, line) that it uses to `locations`."""
    stacks, frames, lines = (
        Stacks(profile),
        profile.nodes.frame.tolist(),
        profile.nodes.line.tolist(),
    )
    has_lines = profile.is_kind(Kind.PYTHON, Kind.SCRIPT).tolist()
    for node, values in enumerate(zip(*(metric.values for metric in measured), strict=True)):
        if any(values):
            stack, ids = stacks.of(node), []
            for each, callee in zip_longest(stack, stack[1:]):
                executing = lines[callee] if callee is not None and has_lines[each] else 0
                place = frames[each], executing or profile.frames[frames[each]].line
                ids.append(locations.setdefault(place, len(locations) + 1))
            yield _bytes(_SAMPLE, _packed(1, ids[::-1]) + _packed(2, values))


def _varint(value: int) -> bytes:
    value = min(max(value, 0), _LARGEST)
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value) if value else b""


def _numbers(*values: int) -> bytes:
    """Fields 1, 2, 3 and so on."""
    return b"".join(_number(field, value) for field, value in enumerate(values, 1))


def _bytes(field: int, data: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(data)) + data


def _packed(field: int, values: Iterable[int]) -> bytes:
    return _bytes(field, b"".join(map(_varint, values)))
