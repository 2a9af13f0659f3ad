"""Has a program's DataLoader workers record themselves into its spool."""

import contextlib
import multiprocessing.process
from collections.abc import Callable
from typing import Any

from hotstep.model import torch_names
from hotstep.record.messages import say
from hotstep.record.options import Options
from hotstep.record.patches import Target, intercept
from hotstep.record.processes import child_start, worker
from hotstep.record.spool import Spool
from hotstep.record.spool.journal import Journal
from hotstep.record.spool.records import EarlierProcesses

_MANY = 32


class Workers:
    def __init__(self, options: Options, collector: str, spool: Spool, journal: Journal) -> None:
        self._spool, self._started = spool, 0
        self._theirs = Options(
            every=options.every, shapes=options.shapes, collector=collector, is_worker=True
        )
        self.after_many: Callable[[], None] | None = None  # keeps ended workers from piling up
        if multiprocessing.process._children:  # type: ignore[attr-defined]
            journal.write(EarlierProcesses())
        self._patch = intercept(Target.PROCESS_START, self._start)

    def stop(self) -> None:
        self._patch.undo()

    def _start(self, start: Callable[[Any], None], process: Any) -> None:
        with self._order_for(process):
            start(process)

    def _order_for(self, process: Any) -> contextlib.AbstractContextManager[None]:
        if child_start.target_of(process) != torch_names.WORKER_LOOP:
            return contextlib.nullcontext()
        self._started += 1
        try:
            folder = self._spool.create()
            if self.after_many and self._started % _MANY == 0:
                self.after_many()
        except OSError as error:
            self.stop()
            say(f"DataLoader workers are not recorded ({error}); check TMPDIR")
            return contextlib.nullcontext()
        plan = {"folder": folder, "options": self._theirs}
        return child_start.ordered(process, worker.__name__, plan)
