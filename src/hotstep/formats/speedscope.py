"""speedscope's JSON, sampled or evented, as py-spy, pyinstrument and others write it."""

import re
from typing import Annotated, Literal

import msgspec

from hotstep.formats import limits
from hotstep.formats.source import Source
from hotstep.formats.stack_tree import NAMESAKES_NOTE, SAMPLES_NOTE, Site, StackTree, function_frame
from hotstep.model.frames import Frame, Kind
from hotstep.model.nodes import NONE
from hotstep.model.profile import Profile
from hotstep.model.run import Run

_NANOSECONDS = {"nanoseconds": 1, "microseconds": 1e3, "milliseconds": 1e6, "seconds": 1e9}
_SIGNS = re.compile(r'speedscope\.app/file-format|"profiles"\s*:\s*\[|"shared"\s*:\s*\{\s*"frames"')
_MAX_LISTS = 10_000_000
# pyinstrument's stand-ins for time that is in no callee. They are no functions.
_SELF = "[self]"
_MARKERS = ("[await]", "[out-of-context]", "[root]")
_THREAD_FILE = "<thread>"
_REMEDY = "export it again"

_Index = Annotated[int, msgspec.Meta(ge=0)]


class _Frame(msgspec.Struct, gc=False):
    name: str
    file: str | None = None
    line: Annotated[int, msgspec.Meta(lt=2**31)] | None = None


class _Event(msgspec.Struct, gc=False):
    type: Literal["O", "C"]
    at: float
    frame: _Index


class _Thread(msgspec.Struct):
    type: Literal["sampled", "evented"]
    name: str | None = None
    unit: str = "none"
    end: float | None = msgspec.field(default=None, name="endValue")
    samples: list[msgspec.Raw] = []  # most repeat, and each distinct one is parsed once
    weights: list[Annotated[float, msgspec.Meta(ge=0)]] = []
    events: list[_Event] = []


class _Shared(msgspec.Struct):
    frames: list[_Frame]


class _File(msgspec.Struct):
    shared: _Shared
    profiles: list[_Thread]
    name: str | None = None
    exporter: str | None = None


def recognises(source: Source) -> bool:
    head = source.head_text.lstrip()
    return head.startswith("{") and '"traceEvents"' not in head and bool(_SIGNS.search(head))


def read(source: Source) -> list[Profile]:
    lists = source.data.count(b"[") + source.data.count(b"{")
    limits.require_at_most(lists, _MAX_LISTS, "samples or events")
    try:
        file = msgspec.json.decode(source.text, type=_File, strict=False)
        timed = [thread for thread in file.profiles if thread.unit in _NANOSECONDS]
        counted = [thread for thread in file.profiles if thread.unit not in _NANOSECONDS]
        profiles = [_profile(file, threads) for threads in (timed, counted) if threads]
    except limits.LimitExceeded:
        raise
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise source.error(f"the speedscope file is damaged ({error!s:.200})", _REMEDY) from None
    profiles = [profile for profile in profiles if len(profile.nodes)]
    if not profiles:
        raise source.error("the speedscope file holds no samples", "record for longer")
    return profiles


def _profile(file: _File, threads: list[_Thread]) -> Profile:
    """One tree, with a thread for each of the file's profiles."""
    tree = StackTree[int | str]()
    timed = threads[0].unit in _NANOSECONDS
    measure = "self_ns" if timed else "stack_samples"
    notes = [] if timed else [SAMPLES_NOTE]
    if any(thread.unit == "bytes" for thread in threads):
        notes.append("What is shown as samples is bytes.")
    exporter = file.exporter or ""
    # pyinstrument draws its samples as events, so there an opening is no call.
    selves = {index for index, frame in enumerate(file.shared.frames) if frame.name == _SELF}
    from_pyinstrument = "pyinstrument" in exporter or bool(selves)
    count_calls = not from_pyinstrument and all(t.type == "evented" for t in threads)
    for thread in threads:
        if "pyinstrument" in exporter:
            thread.name = ""  # it is the file's title
        if thread.type == "sampled":
            _add_samples(tree, thread, measure, selves)
        elif left_open := _add_events(tree, thread, measure, selves, count_calls):
            notes.append(f"Frames that never closed end with their thread: {left_open}.")
    if count_calls:
        notes.append("Calls count a frame's openings; a sampling profiler misses short calls.")
    # py-spy gives the line that was executing. Others give the line of the `def`.
    executing = exporter.startswith("py-spy")
    if executing:
        notes.append(NAMESAKES_NOTE)
    if any(frame.name in _MARKERS[:2] for frame in file.shared.frames):
        notes.append("Time spent in `await` is in the self time of the function that waited.")

    def describe(key: int | str) -> Site:
        if isinstance(key, str):
            return Site(Frame(Kind.THREAD, key))
        if key >= len(file.shared.frames):
            raise ValueError(f"frame {key} is not among its frames")
        frame = file.shared.frames[key]
        if frame.name in _MARKERS:
            return Site(Frame(Kind.GROUP, frame.name))
        if frame.file == _THREAD_FILE:
            return Site(Frame(Kind.THREAD, frame.name))
        line = max(frame.line or 0, 0)
        if executing:
            return Site(function_frame(frame.name, frame.file or ""), line)
        return Site(function_frame(frame.name, frame.file or "", line))

    return tree.build(describe, Run("speedscope file", title=file.name or ""), notes=notes)


def _add_samples(
    tree: StackTree[int | str], thread: _Thread, measure: str, selves: set[int]
) -> None:
    if len(thread.samples) != len(thread.weights):
        raise ValueError(f"{thread.name!r} has not as many weights as samples")
    weights: dict[bytes, float] = {}
    for sample, weight in zip(map(bytes, thread.samples), thread.weights, strict=True):
        weights[sample] = weights.get(sample, 0) + weight
    decoder = msgspec.json.Decoder(list[_Index], strict=False)
    for sample, weight in weights.items():
        limits.require_at_most(sample.count(b","), limits.MAX_DEPTH, "frames in one stack")
        frames = decoder.decode(sample)
        entry = tree.stack([f for f in frames if f not in selves], _root(tree, thread))
        tree.add(entry, measure, weight * _NANOSECONDS.get(thread.unit, 1))


def _add_events(
    tree: StackTree[int | str], thread: _Thread, measure: str, selves: set[int], calls: bool
) -> int:
    """Returns the number of frames that were left open."""
    scale = _NANOSECONDS.get(thread.unit, 1)
    running: list[tuple[int, int]] = []  # frame, entry
    now = thread.events[0].at if thread.events else 0
    for number, event in enumerate(thread.events):
        if event.at < now:
            raise ValueError(f"event {number} of {thread.name!r} goes back in time")
        if running:
            tree.add(running[-1][1], measure, (event.at - now) * scale)
        now = event.at
        if event.type == "O":
            caller = running[-1][1] if running else _root(tree, thread)
            entry = caller if event.frame in selves else tree.child(caller, event.frame)
            running.append((event.frame, entry))
            limits.require_at_most(len(running), limits.MAX_DEPTH, "frames in one stack")
            if calls and entry != caller:
                tree.add(entry, "calls", 1)
        elif not running or running.pop()[0] != event.frame:
            raise ValueError(f"event {number} of {thread.name!r} closes a frame that is not open")
    if running:
        tree.add(running[-1][1], measure, max((thread.end or now) - now, 0) * scale)
    return len(running)


def _root(tree: StackTree[int | str], thread: _Thread) -> int:
    return tree.child(NONE, thread.name or "MainThread")
