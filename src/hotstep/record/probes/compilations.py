"""Lists what torch.compile compiled, from the records that dynamo keeps in any case.

Reading them changes no logging and registers nothing, and it works while the hooks are off.
"""

import re
import sys
import threading
from dataclasses import replace
from typing import Any

from hotstep.model import torch_names
from hotstep.model.notes import Topic
from hotstep.model.own_code import is_hotstep
from hotstep.model.run import Compilation, GraphBreak, Location
from hotstep.record.probes.probe import Probe, ProbeContext
from hotstep.record.spool.records import Compiled, CompilingSteps

_MOST_KEPT = 10_000
_LONGEST_REASON = 1000


def create(context: ProbeContext) -> Probe:
    return CompilationProbe(context)


def _dynamo(name: str, otherwise: Any) -> Any:
    return getattr(sys.modules.get(torch_names.COMPILER_COUNTERS_MODULE), name, otherwise)


class CompilationProbe(Probe):
    def __init__(self, context: ProbeContext) -> None:
        super().__init__(context)
        self._lock = threading.RLock()
        self._last_record = next(reversed(_dynamo("_compilation_metrics", ())), None)
        self._found: list[Compilation] = []
        self._by_graph: dict[str, int] = {}
        self._first_pending = 0  # from here on, `_found` is of the step in progress
        self._compiled_in_step = False
        self._compiling_steps: set[int] = set()
        self._steps_seen = 0
        self._breaks_seen = 0
        self._read_breaks(list(_dynamo("_compilation_metrics", ())))  # earlier ones cost time too

    def compiler_returned(self) -> bool:
        return self._read_records()

    def step_ended(self, records_next: bool) -> None:
        self._read_records()
        count = self.context.steps.book.log.count
        with self._lock:
            if count <= self._steps_seen:  # what seemed to be several steps were parts of one
                for index, one in enumerate(self._found):
                    if one.step is not None and one.step >= count:
                        self._keep(index, replace(one, step=count - 1))
                self._keep_steps({min(step, count - 1) for step in self._compiling_steps})
            self._steps_seen = count
            if self._compiled_in_step:
                for index in range(self._first_pending, len(self._found)):
                    self._keep(index, replace(self._found[index], step=count - 1))
                self._first_pending, self._compiled_in_step = len(self._found), False
                if len(self._compiling_steps) < _MOST_KEPT:
                    self._keep_steps(self._compiling_steps | {count - 1})

    def stop(self, error: BaseException | None) -> None:
        self._read_records()

    def _keep(self, index: int, compilation: Compilation) -> None:
        self._found[index : index + 1] = [compilation]
        self.journal.keep(Compiled(index, compilation), index)

    def _keep_steps(self, steps: set[int]) -> None:
        self._compiling_steps = steps
        self.journal.keep(CompilingSteps(frozenset(steps)))

    def _note(self, text: str) -> None:
        self.journal.note(text, Topic.COMPILATION)

    def _read_records(self) -> bool:
        """Whether there were new ones."""
        records = _dynamo("_compilation_metrics", None)
        if not records or records[-1] is self._last_record:
            return False
        with self._lock:
            latest = list(records)
            seen = [i for i, record in enumerate(latest) if record is self._last_record]
            if not seen and len(latest) == records.maxlen:
                self._note("So much compiled in one unrecorded step that not all is listed.")
            self._last_record = latest[-1]
            # Autotuning leaves records of the kind too.
            new = [r for r in latest[seen[0] + 1 if seen else 0 :] if not _is_runtime(r)]
            for record in new:
                self._add(record)
            self._read_breaks(new)
            self._compiled_in_step |= bool(new)
        return bool(new)

    def _read_breaks(self, records: list[Any]) -> None:
        breaks = _dynamo(torch_names.GRAPH_BREAKS, [])[:_MOST_KEPT]
        for one in breaks[self._breaks_seen if len(breaks) >= self._breaks_seen else 0 :]:
            stack = [Location(frame.name, frame.filename, frame.lineno) for frame in one.user_stack]
            self._keep_break(stack, one.reason)
        self._breaks_seen = len(breaks)
        for record in records:
            if getattr(record, "fail_reason", None) and getattr(record, "co_name", None):
                self._keep_failure(record)

    def _keep_break(self, stack: list[Location], reason: object) -> None:
        self.journal.keep(GraphBreak(stack, str(reason)[:_LONGEST_REASON]), tuple(stack))

    def _keep_failure(self, record: Any) -> None:
        """Dynamo gives a function up if it cannot resume after a break, as inside a loop."""
        where = _function(record)
        file, line = (getattr(record, name, None) for name in torch_names.FAILED_AT)
        if file == where.file and line:
            stack = [replace(where, line=line)]
        else:
            stack = [where, Location("", file, line)] if file and line else [where]
        self._keep_break(stack, record.fail_reason)

    def _add(self, record: Any) -> None:
        graph = str(getattr(record, "compile_id", ""))
        duration_ns = (getattr(record, "duration_us", None) or 0) * 1000
        if getattr(record, "is_forward", None) is False:  # its backward, compiled when first run
            if (index := self._by_graph.get(graph)) is not None:
                one = self._found[index]
                self._keep(index, replace(one, duration_ns=one.duration_ns + duration_ns))
        elif not getattr(record, "co_name", None):
            self._note_limit(graph)
        elif len(self._found) >= _MOST_KEPT:
            self._note(f"Only the first {_MOST_KEPT:,} compilations are listed.")
        else:
            where = _function(record)
            self._by_graph[graph] = len(self._found)
            reason = _reason(record, where)
            if is_hotstep(where.file):  # a label's wrapper, which has the function's name
                where = Location(where.function, "", 0)
            self._keep(len(self._found), Compilation(where, None, duration_ns, reason))

    def _note_limit(self, graph: str) -> None:
        """Dynamo gives up before it has noted which function it was asked for."""
        function, _, attempt = graph.rpartition("/")
        first = self._by_graph.get(f"{function}/0")
        if first is not None and attempt != "0":
            name = self._found[first].place.function
            note = f"{name} reached torch.compile's limit of recompilations; new cases run eagerly."
            self._note(note)


def _function(record: Any) -> Location:
    return Location(record.co_name, record.co_filename or "", record.co_firstlineno or 0)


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
