"""Decodes the list of events a megabyte at a time, so that a trace is never held whole."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import msgspec
from msgspec import Raw, field

from hotstep.errors import HotstepError
from hotstep.formats import limits
from hotstep.formats.source import Source
from hotstep.formats.trace.names import frame_of
from hotstep.formats.trace.repairs import repair
from hotstep.model.units import counted

_NOTHING = Raw(b"")


class Arguments(msgspec.Struct, gc=False, frozen=True):
    correlation: int = -1
    external_id: int = field(default=-1, name="External id")
    record_function_id: int = field(default=-1, name="Record function id")
    sequence: int = field(default=-1, name="Sequence number")
    forward_thread: int = field(default=0, name="Fwd thread id")
    shapes: Raw = field(default=_NOTHING, name="Input Dims")
    older_shapes: Raw = field(default=_NOTHING, name="Input dims")
    types: Raw = field(default=_NOTHING, name="Input type")
    strides: Raw = field(default=_NOTHING, name="Input Strides")
    values: Raw = field(default=_NOTHING, name="Concrete Inputs")
    call_stack: str = field(default="", name="Call stack")
    name: Any = None


NO_ARGUMENTS = Arguments()


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Raw = _NOTHING  # as written, since a double cannot hold nanoseconds from the epoch
    dur: float | None = None
    args: Arguments | None = None


class _Phase(msgspec.Struct):
    ph: Any = None


_decode_list = msgspec.json.Decoder(list[Event], strict=False).decode
_decode_one = msgspec.json.Decoder(Event, strict=False).decode
_decode_phase = msgspec.json.Decoder(_Phase).decode
_decode_raw = msgspec.json.Decoder(Raw).decode
_UNDECODABLE = (ValueError, msgspec.DecodeError, RecursionError)

_OPENING = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN = re.compile(rb"\}\s*,\s*\{")
_END = re.compile(rb"\}(?=\s*+(?:,\s*+)?(?:[{\]]|\Z))")
_FILLER = re.compile(rb"[\s,]*")
_PHASE_KEY = re.compile(rb'"ph"\s*:')
_CLOSED = re.compile(rb'\}\s*+\]\s*+(?:\}\s*+)?\Z|"traceName"')
_FAULT_PLACE = re.compile(r"\(byte (\d+)\)")
_LONGEST_LITERAL = len("-Infinity")
_LAST_STRETCH = 1 << 13
_ENDS_TRIED = 4
_CHECKED_EVERY = 1000  # events that are decoded one by one
_LONGEST_REPAIRED = limits.MEGABYTE


class Scanner:
    """Iterate for batches of events. After that, `metadata` has what stood around the list."""

    def __init__(self, source: Source) -> None:
        self.metadata = b""
        self.cut_short = False
        self.repaired = 0
        self.faults: Counter[str] = Counter()
        self._source = source
        self._offset = 0  # of the first byte that is not decoded yet
        self._closed = False
        self._events = self._calls = self._bytes_repaired = 0

    def error(self, cause: str, beyond: int = 0) -> HotstepError:
        remedy = "export the trace again, or mend it there"
        return self._source.error(cause, remedy, f"byte {self._offset + beyond:,}")

    def __iter__(self) -> Iterator[list[Event]]:
        chunks = self._source.utf8_chunks()
        pending, enough = b"", 0
        for chunk in chain([self._after_opening(chunks)], chunks, [None]):
            pending += chunk or b""
            if not self._closed and (not chunk or len(pending) > enough):
                events, used = self._whole_events(pending) if chunk else ([], 0)
                if not used:
                    events, used = self._one_by_one(pending)
                yield events
                pending = pending[used:]
                self._offset += used
                # An event that is still incomplete is tried again at twice the size.
                enough = 0 if used else min(2 * len(pending), limits.MAX_EVENT_BYTES)
                self._require_work()
                if not self._closed and pending[:1] not in (b"", b"{", b"\0"):
                    raise self.error("the event here cannot be read (it is not an object)")
            if len(pending) > limits.MAX_EVENT_BYTES:
                self._refuse_if_damaged(pending)
                what = "bytes in one event, or after the last"
                limits.require_at_most(len(pending), limits.MAX_EVENT_BYTES, what)
        self._refuse_if_damaged(pending)
        self.cut_short = not self._closed
        if self._closed and (second := _OPENING.search(pending)):
            raise self.error("a second trace starts here", second.start())
        self.metadata += pending if self._closed else b""

    def _count(self, events: list[Event]) -> None:
        self._events += len(events)
        if self._calls * limits.IDLE_EVENTS_PER_CALL < limits.MAX_EVENTS:  # more changes nothing
            self._calls += sum(map(_is_call, events))

    def _require_work(self, beyond: int = 0) -> None:
        """Junk that decodes would otherwise be read to its end, which can take hours."""
        earned = self._calls * limits.IDLE_EVENTS_PER_CALL
        earned_bytes = self._calls * limits.IDLE_BYTES_PER_CALL
        for amount, limit, what in (
            (self._events - self._calls, limits.MAX_IDLE_EVENTS + earned, "other events"),
            (self.repaired, limits.MAX_IDLE_REPAIRS + earned, "invalid events"),
            (self._offset, limits.MAX_IDLE_BYTES + earned_bytes, "bytes"),
            (self._bytes_repaired, limits.MAX_IDLE_REPAIRED_BYTES + earned_bytes, "invalid bytes"),
        ):
            if amount > limit:
                calls = counted(self._calls, "call")
                raise self.error(f"the trace has {calls} among more than {limit:,} {what}", beyond)

    def _after_opening(self, chunks: Iterator[bytes]) -> bytes:
        head = b""
        for chunk in chunks:
            head += chunk
            opening = re.match(rb"\s*\[", head) or _OPENING.search(head)
            if opening:
                self.metadata, self._offset = head[: opening.start()], opening.end()
                return head[opening.end() :]
            limits.require_at_most(len(head), limits.MAX_EVENT_BYTES, "bytes before its events")
        self._offset = len(head)
        raise self.error("the trace ends without a list of events")

    def _whole_events(self, data: bytes) -> tuple[list[Event], int]:
        """All up to the last gap between events. A false gap, as in a name, does not decode."""
        gaps = list(_BETWEEN.finditer(data, max(len(data) - _LAST_STRETCH, 0)))
        if not gaps:
            return [], 0
        first, last = _skip_filler(data, 0), gaps[-1]
        try:
            listed = b"".join((b"[", memoryview(data)[first : last.start() + 1], b"]"))
            events = _decode_list(listed)
        except _UNDECODABLE:
            return [], 0
        self._count(events)
        return events, last.end() - 1

    def _one_by_one(self, data: bytes) -> tuple[list[Event], int]:
        """Stops at the end of the list, or at an event that is incomplete or beyond repair."""
        events = []
        at = _skip_filler(data, 0)
        text = data.decode("latin-1")
        while data[at : at + 1] == b"{" and (found := self._event_at(data, text, at)):
            events.append(found[0])
            self._count(events[-1:])
            if len(events) % _CHECKED_EVERY == 0:
                self._require_work(at)
            at = _skip_filler(data, found[1])
        self._closed = data[at : at + 1] == b"]"
        return events, at + self._closed

    def _event_at(self, data: bytes, text: str, start: int) -> tuple[Event, int] | None:
        for end in _possible_ends(data, text, start):
            piece = data[start:end]
            if event := _decoded(piece):
                return event, end
            if len(piece) <= _LONGEST_REPAIRED:
                mended, faults = repair(piece)
                if faults and (event := _decoded(mended)):
                    self._require_work(start)
                    self.repaired += 1
                    self._bytes_repaired += len(piece)
                    self.faults.update(faults)
                    return event, end
        return None

    def _refuse_if_damaged(self, rest: bytes) -> None:
        """What is left is a cut tail only if it starts an event, and nothing follows that."""
        if self._closed:
            return
        is_followed = len(list(islice(_PHASE_KEY.finditer(rest), 2))) > 1 or _CLOSED.search(rest)
        if not is_followed and _is_cut(rest):
            return
        end = _END.search(rest)
        cause = "it is not an object"
        try:
            _decode_one(rest[: end.end()] if end else rest)
        except _UNDECODABLE as error:
            cause = re.sub(r" \(byte \d+\)|JSON is malformed: ", "", str(error))
        raise self.error(f"the event here cannot be read ({cause:.100})")


def _skip_filler(data: bytes, at: int) -> int:
    filler = _FILLER.match(data, at)
    return filler.end() if filler else at


def _is_call(event: Event) -> bool:
    return event.ph == "X" and frame_of(event.cat or "", event.name or "") is not None


def _is_cut(rest: bytes) -> bool:
    rest = rest.rstrip(b"\0 \t\r\n")  # a crash can leave zeros where the end was to be
    if _is_unfinished(rest):
        return True
    return len(rest) <= _LONGEST_REPAIRED and _is_unfinished(repair(rest)[0])


def _is_unfinished(piece: bytes) -> bool:
    """Whether it is valid as far as it goes, but for a last word such as half of NaN."""
    try:
        _decode_raw(piece)
    except _UNDECODABLE as error:
        fault = _FAULT_PLACE.search(str(error))
        return not fault or len(piece) - int(fault[1]) < _LONGEST_LITERAL
    return False


def _possible_ends(data: bytes, text: str, start: int) -> Iterator[int]:
    ends = (match.end() for match in _END.finditer(data, start))
    yield from islice(ends, _ENDS_TRIED)
    try:
        yield json.JSONDecoder(strict=False).raw_decode(text, start)[1]
    except _UNDECODABLE:
        return


def _decoded(piece: bytes) -> Event | None:
    try:
        return _decode_one(piece)
    except msgspec.ValidationError:
        pass  # counters and the like may hold anything, and are not used
    except _UNDECODABLE:
        return None
    try:
        return None if _decode_phase(piece).ph == "X" else Event()
    except _UNDECODABLE:
        return None
