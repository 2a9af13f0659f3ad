"""Makes one profile of everything in a spool, and keeps the spool small meanwhile."""

import contextlib
import os
import pickle
from collections.abc import Iterator
from dataclasses import replace

from hotstep.formats import hotstep_file
from hotstep.formats.source import Source as FileSource
from hotstep.model import torch_names
from hotstep.model.merge import add_workers, join_windows
from hotstep.model.notes import Note, Topic, topic_of
from hotstep.model.profile import Profile
from hotstep.pending import Process
from hotstep.record import spool
from hotstep.record.options import Options
from hotstep.record.spool.records import DeviceWindow, EarlierProcesses, EventWindow
from hotstep.record.writer import parts
from hotstep.record.writer.capture import Capture
from hotstep.record.writer.conversion import to_profile
from hotstep.record.writer.device.coverage import Coverage
from hotstep.record.writer.native_journal import read_journal
from hotstep.record.writer.replay import Replay

WORKER = "DataLoader worker"

_DRAINED = "drained"  # an empty file: some reader has taken things out, and holds them in memory
_LOST = (
    "The writer died, and with it what it had gathered: workers that had ended, device time, and "
    "what came before any hotstep.profile() block."
)


class _Source:
    """A part of the main process's recording, or a worker."""

    def __init__(self, files: spool.Spool, name: str) -> None:
        self._spool, self._name = files, name
        self.contents = b""  # of a journal that was kept in memory
        self._coverage, self._replay = Coverage(), Replay()

    def take(self, window: DeviceWindow | EventWindow) -> None:
        if isinstance(window, DeviceWindow):
            self._coverage.add_native(window)
        elif played := self._replay.play(window):
            self._coverage.add(*played)

    def capture(self, is_running: bool, until_ns: int | None) -> Capture | None:
        if self.contents:
            return read_journal(self.contents)
        if (data := self._read(spool.JOURNAL)) is None:
            return self._replay.capture()
        again = self._read(spool.JOURNAL) if is_running else None
        return read_journal(data, again, until_ns)

    def profile(self, capture: Capture | None) -> Profile | None:
        if finished := self._read(spool.FINISHED):
            return hotstep_file.read(FileSource.of(finished))[0]
        return to_profile(capture, self._coverage) if capture else None

    def remove(self) -> None:
        for ending in (spool.JOURNAL, spool.FINISHED) if self._spool.folder else ():
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._spool.path(self._name + ending))

    def _read(self, ending: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            if self._spool.folder:
                return spool.read_file(self._spool.path(self._name + ending))
        return None


class SpoolReader:
    def __init__(self, files: spool.Spool) -> None:
        self._spool = files
        self._sources: dict[str, _Source] = {}
        self._earlier_parts: Profile | None = None
        self._ended_workers: Profile | None = None
        self._options = Options()
        self._had_earlier_processes = False
        self._notes = [Note(_LOST)] if _DRAINED in self._listing() else []

    def add_journal(self, name: str, contents: bytes) -> None:
        self._source(name).contents = contents

    def drain(self) -> None:
        """Takes in the windows, the workers that have ended and the parts that are over."""
        names = {file.partition(".")[0] for file in self._listing()} | self._sources.keys()
        workers = [name for name in names if name.startswith(spool.WORKER)]
        ended = [name for name in workers if not Process(spool.process_of(name), "").is_running()]
        over = sorted(name for name in names if name.startswith(spool.PART))[:-1]
        # Listed again, for all that they wrote before they ended.
        for file in sorted(self._listing()):
            if file.endswith(spool.WINDOW):
                self._mark_drained()
                path = self._spool.path(file)
                self._source(file.partition(".")[0]).take(pickle.loads(spool.read_file(path)))
                os.unlink(path)
            elif file.endswith((spool.JOURNAL, spool.FINISHED)):
                self._source(file.partition(".")[0])
        for name in over:
            self._earlier_parts = parts.joined(self._earlier_parts, self._read(name, False, None))
        self._ended_workers = _sum([self._ended_workers, *(self._worker(n, False) for n in ended)])
        for name in over + ended:
            self._mark_drained()
            self._sources.pop(name).remove()

    def profile(self, is_running: bool = False, until_ns: int | None = None) -> Profile | None:
        """`until_ns` is how long a recording that has not stopped went on."""
        self.drain()
        main, workers, stacks = self._earlier_parts, [self._ended_workers], []
        for name in sorted(self._sources):
            if name.startswith(spool.PART):
                main = parts.joined(main, self._read(name, is_running, until_ns))
            elif worker := self._worker(name, True):
                title = f"{WORKER} (process {spool.process_of(name)})"
                stacks += [replace(stack, thread=title) for stack in worker.thread_stacks[:1]]
                workers.append(worker)
        if main is None:
            return None
        total = _sum(workers)
        notes = [*self._notes, *self._notes_on_workers(main, total)]
        if total:
            main = add_workers(main, [(WORKER, total)])
        stacks = [] if main.run.finished else [*main.thread_stacks, *stacks]
        return replace(main, thread_stacks=stacks, notes=[*main.notes, *notes])

    def _listing(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return os.listdir(self._spool.folder) if self._spool.folder else []
        return []

    def _source(self, name: str) -> _Source:
        if name not in self._sources:
            self._sources[name] = _Source(self._spool, name)
        return self._sources[name]

    def _mark_drained(self) -> None:
        if self._spool.folder:
            with contextlib.suppress(OSError):
                os.close(os.open(self._spool.path(_DRAINED), os.O_CREAT | os.O_WRONLY))

    def _read(self, name: str, is_running: bool, until_ns: int | None) -> Profile | None:
        source = self._source(name)
        if capture := source.capture(is_running, until_ns):
            self._had_earlier_processes |= bool(capture.records.all(EarlierProcesses))
            if name.startswith(spool.PART):
                self._options = capture.records.last(Options) or self._options
        return source.profile(capture)

    def _worker(self, name: str, is_running: bool) -> Profile | None:
        """Its steps are its batches. Only their number is kept."""
        if (whole := self._read(name, is_running, None)) is None:
            return None
        run = replace(whole.run, finished=True)
        notes = [note for note in whole.notes if topic_of(note) in (Topic.GENERAL, Topic.TREE)]
        tables = whole.frames, whole.nodes, whole.modules, whole.shapes
        return Profile(
            run,
            *tables,
            sources=whole.sources,
            thread_stacks=whole.thread_stacks,
            notes=notes,
            signatures=whole.signatures,
        )

    def _notes_on_workers(self, main: Profile, total: Profile | None) -> Iterator[Note]:
        waits = any(frame.name == torch_names.WAITS_FOR_WORKERS for frame in main.frames)
        if self._had_earlier_processes and waits:
            yield Note(
                "Processes that were already running when recording began, such as persistent "
                "DataLoader workers, are not recorded."
            )
        if total is None:
            return
        yield from (Note(f"In a {WORKER}: {note}", topic_of(note)) for note in total.notes)
        if total.run.collector == "torch":
            yield Note("The torch collector records workers' Python, and not their operators.")
        if self._options.skips_steps and total.run.steps:
            text = (
                f"Workers' rows cover {total.run.recorded_steps:,} of their {total.run.steps:,} "
                "batches. They follow --every by their own count, and not the steps recorded here."
            )
            yield Note(text, Topic.SCHEDULE)


def _sum(profiles: list[Profile | None]) -> Profile | None:
    present = [profile for profile in profiles if profile]
    return join_windows(present) if present else None
