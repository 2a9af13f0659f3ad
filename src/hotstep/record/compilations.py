"""Lists what torch.compile compiled, from the records that dynamo keeps in any case.

Reading them changes no logging and registers nothing, and it works while the hooks are off.
"""

import re
import sys
import threading
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hotstep.model.frames import Kind
from hotstep.model.own_code import is_hotstep
from hotstep.model.run import Compilation, Location
from hotstep.record.probe import Probe

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from hotstep.model.profile import Profile
    from hotstep.record.native_recorder import NativeRecorder

_MOST_KEPT = 10_000
_LONGEST_REASON = 1000


def create(recorder: "NativeRecorder") -> Probe:
    return CompilationProbe(recorder)


def _dynamo(name: str, otherwise: Any) -> Any:
    return getattr(sys.modules.get("torch._dynamo.utils"), name, otherwise)


class CompilationProbe(Probe):
    def __init__(self, recorder: "NativeRecorder") -> None:
        super().__init__(recorder)
        self._lock = threading.RLock()
        self._last_record = next(reversed(_dynamo("_compilation_metrics", ())), None)
        self._found: list[Compilation] = []
        self._by_graph: dict[str, int] = {}
        self._first_pending = 0  # from here on, `_found` is of the step in progress
        self._compiled_in_step = False
        self._compiling_steps: set[int] = set()
        self._steps_seen = 0
        self._notes: dict[str, None] = {}

    def compiler_returned(self) -> bool:
        return self._read_records()

    def step_ended(self, records_next: bool) -> None:
        self._read_records()
        count = self.recorder.steps.book.log.count
        if count <= self._steps_seen:  # what seemed to be several steps were parts of one
            self._found = [
                one if one.step is None else replace(one, step=min(one.step, count - 1))
                for one in self._found
            ]
            self._compiling_steps = {min(step, count - 1) for step in self._compiling_steps}
        self._steps_seen = count
        if self._compiled_in_step:
            with self._lock:
                pending = slice(self._first_pending, None)
                self._found[pending] = [replace(c, step=count - 1) for c in self._found[pending]]
                self._first_pending, self._compiled_in_step = len(self._found), False
                if len(self._compiling_steps) < _MOST_KEPT:
                    self._compiling_steps.add(count - 1)

    def stop(self, error: BaseException | None) -> None:
        self._read_records()

    def add_to(self, profile: "Profile", node_of: "NDArray[Any]") -> "Profile":
        if not (self._found or self._compiling_steps or self._notes):
            return profile
        import numpy as np

        # The collector has marked the recorded steps that compiled, and not seen the others.
        steps = profile.steps
        compiled = np.isin(steps.index, list(self._compiling_steps)) & (steps.count == 1)
        return replace(
            profile,
            steps=replace(steps, warmup=np.maximum(steps.warmup, compiled)),
            compilations=self._timed(profile),
            notes=[*profile.notes, *list(self._notes)],
        )

    def _timed(self, profile: "Profile") -> list[Compilation]:
        """Dynamo's clock also ran while the collector's stood still."""
        found = list(self._found)
        measured = profile.nodes.self_ns[profile.is_kind(Kind.COMPILE)].sum()
        reported = sum(one.duration_ns for one in found)
        if self.recorder.options.skips_steps or not 0 < measured < reported:
            return found
        return [replace(c, duration_ns=int(c.duration_ns * measured / reported)) for c in found]

    def _read_records(self) -> bool:
        """Whether there were new ones."""
        records = _dynamo("_compilation_metrics", None)
        if not records or records[-1] is self._last_record:
            return False
        with self._lock:
            latest = list(records)
            seen = [i for i, record in enumerate(latest) if record is self._last_record]
            if not seen and len(latest) == records.maxlen:
                self._notes["So much compiled in one unrecorded step that not all is listed."] = (
                    None
                )
            self._last_record = latest[-1]
            # Autotuning leaves records of the kind too.
            new = [r for r in latest[seen[0] + 1 if seen else 0 :] if not _is_runtime(r)]
            for record in new:
                self._add(record)
            self._compiled_in_step |= bool(new)
        return bool(new)

    def _add(self, record: Any) -> None:
        graph = str(getattr(record, "compile_id", ""))
        duration_ns = (getattr(record, "duration_us", None) or 0) * 1000
        if getattr(record, "is_forward", None) is False:  # its backward, compiled when first run
            if (index := self._by_graph.get(graph)) is not None:
                one = self._found[index]
                self._found[index] = replace(one, duration_ns=one.duration_ns + duration_ns)
        elif not getattr(record, "co_name", None):
            self._note_limit(graph)
        elif len(self._found) >= _MOST_KEPT:
            self._notes[f"Only the first {_MOST_KEPT:,} compilations are listed."] = None
        else:
            where = Location(record.co_name, record.co_filename or "", record.co_firstlineno or 0)
            self._by_graph[graph] = len(self._found)
            reason = _reason(record, where)
            if is_hotstep(where.file):  # a label's wrapper, which has the function's name
                where = Location(where.function, "", 0)
            self._found.append(Compilation(where, None, duration_ns, reason))

    def _note_limit(self, graph: str) -> None:
        """Dynamo gives up before it has noted which function it was asked for."""
        function, _, attempt = graph.rpartition("/")
        first = self._by_graph.get(f"{function}/0")
        if first is not None and attempt != "0":
            name = self._found[first].place.function
            note = f"{name} reached torch.compile's limit of recompilations; new cases run eagerly."
            self._notes[note] = None


def _is_runtime(record: Any) -> bool:
    return bool(getattr(record, "is_runtime", False))


def _reason(record: Any, where: Location) -> str | None:
    reason = getattr(record, "recompile_reason", None)
    versions = getattr(record, "accumulated_cache_size", None)
    if versions and not hasattr(record, "recompile_reason"):
        # Before torch 2.7: there is a failure for each cached version, the latest first.
        for code, failures in list(_dynamo("guard_failures", {}).items()):
            if Location(code.co_name, code.co_filename, code.co_firstlineno) == where and failures:
                reason = failures[-min(len(failures), versions)]
    return re.sub(r"^[\d/_]+: ", "", str(reason))[:_LONGEST_REASON] if reason else None
