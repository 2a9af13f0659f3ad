"""pprof's gzipped protocol buffer. The field numbers are those of its profile.proto."""

import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from hotstep.formats.exports.metrics import Metric, encodable, metrics, name_of, rounded
from hotstep.formats.exports.stacks import callers, leading_to, spell
from hotstep.model.call_paths import merge_call_paths
from hotstep.model.frames import Kind
from hotstep.model.nodes import NONE
from hotstep.model.profile import Profile

_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING = range(1, 7)
_DURATION, _DEFAULT_SAMPLE_TYPE = 10, 14
_LARGEST = 2**63 - 1


def pieces(profile: Profile) -> Iterator[bytes]:
    gzip = zlib.compressobj(wbits=31)
    yield from map(gzip.compress, _fields(profile))
    yield gzip.flush()


def _fields(profile: Profile) -> Iterator[bytes]:
    strings = {"": 0}

    def string(text: str) -> int:
        return strings.setdefault(text, len(strings))

    measured = metrics(profile)
    default = measured[0].name
    if (calls := rounded(profile.nodes.calls)).any():
        measured.insert(0, Metric("calls", "count", calls))
    for metric in measured:
        yield _bytes(_SAMPLE_TYPE, _numbers(string(metric.name), string(metric.unit)))
    locations: dict[tuple[int, int], int] = {}
    yield from _samples(profile, measured, locations)
    # A mapping that has its functions already keeps pprof from looking for a binary.
    mapping = _numbers(1, 0, 0, 0, string(encodable(profile.run.title)), 0, 1, 1, 1)
    yield _bytes(_MAPPING, mapping)
    for (frame, line), location in locations.items():
        place = _numbers(location, 1) + _bytes(4, _numbers(frame + 1, line))
        yield _bytes(_LOCATION, place)
    for index in dict.fromkeys(frame for frame, _ in locations):
        each = profile.frames[index]
        # With no system name, pprof does not take <module> for a C++ template and strip it.
        name, file = string(name_of(each)), string(encodable(each.file))
        yield _bytes(_FUNCTION, _numbers(index + 1, name, 0, file, each.line))
    yield _number(_DURATION, profile.run.wall_ns or 0)
    yield _number(_DEFAULT_SAMPLE_TYPE, string(default))
    yield from (_bytes(_STRING, text.encode()) for text in strings)


def _samples(
    profile: Profile, measured: list[Metric], locations: dict[tuple[int, int], int]
) -> Iterable[bytes]:
    """Adds each (frame, line) that it uses to `locations`."""
    nodes = profile.nodes
    paths = merge_call_paths(callers(profile), (nodes.line.astype(np.int64) << 32) + nodes.frame)
    values = np.array([paths.sum(metric.values) for metric in measured])
    wanted = values.sum(axis=0) > 0

    def location(node: int, executing: int = 0) -> bytes:
        frame = profile.frame_of(node)
        line = executing if frame.kind in (Kind.PYTHON, Kind.SCRIPT) else 0
        place = int(nodes.frame[node]), line or frame.line
        return _varint(locations.setdefault(place, len(locations) + 1))

    def call_site(path: int) -> bytes:
        """Backwards: pprof wants the innermost first, so the whole spelling is turned round."""
        caller, callee = paths.first_node[paths.parent[path]], paths.first_node[path]
        return b"" if caller == NONE else location(caller, int(nodes.line[callee]))[::-1]

    for path, sites in spell(paths, leading_to(paths, wanted), wanted, call_site):
        stack = location(paths.first_node[path]) + sites[::-1]
        yield _bytes(_SAMPLE, _bytes(1, stack) + _packed(2, map(int, values[:, path])))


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
