"""Has a program's DataLoader workers record themselves into its spool."""

import contextlib
import multiprocessing.process
from collections.abc import Callable
from typing import Any

from hotstep.model import torch_names
from hotstep.record.classify.errors import is_programs
from hotstep.record.messages import say
from hotstep.record.options import Options
from hotstep.record.patches import Target, intercept
from hotstep.record.processes import child_start, worker
from hotstep.record.spool import Spool
from hotstep.record.spool.journal import Journal
from hotstep.record.spool.records import EarlierProcesses

_MANY = 32


class Workers:
    """`make_room` keeps the journals of ended workers from piling up."""

    def __init__(
        self,
        options: Options,
        collector: str,
        spool: Spool,
        journal: Journal,
        make_room: Callable[[], None],
    ) -> None:
        self._spool, self._make_room, self._started = spool, make_room, 0
        self._theirs = Options(
            every=options.every, shapes=options.shapes, collector=collector, is_worker=True
        )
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
            if self._started % _MANY == 0:
                self._make_room()
        except OSError as error:
            if is_programs(error):
                raise
            self.stop()
            say(f"DataLoader workers are not recorded ({error}); check TMPDIR")
            return contextlib.nullcontext()
        plan = {"folder": folder, "options": self._theirs}
        return child_start.ordered(process, worker.__name__, plan)
