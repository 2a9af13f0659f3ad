"""Inside a rank that a recorded script has started. processes/ranks.py sends it here."""

import json
import sys
from collections.abc import Callable
from typing import Any

from hotstep.api.running import SUMMARY_MODULE, finish, run_in
from hotstep.errors import HotstepError
from hotstep.record import environment
from hotstep.record.messages import say
from hotstep.record.options import Options
from hotstep.record.processes.program import Program
from hotstep.record.processes.ranks import follow_process_group
from hotstep.record.processes.session import Session
from hotstep.record.spool.destination import Destination


def begin_in_child(_process: Any, plan: dict[str, Any]) -> Callable[[int], None]:
    """One with no number yet is recorded only from when it joins a process group."""
    destination = _destination(plan)
    sessions: list[Session] = []

    def begin() -> None:
        destination.set_rank(*environment.rank_and_world_size())
        for session in sessions:
            session.note_rank()
        if destination.rank is None or sessions:
            return
        try:
            sessions.append(_session(plan, destination))
            sessions[0].start()
        except HotstepError as error:
            say(f"rank {destination.rank} is not recorded: {error}")

    def end(status: int) -> None:
        for session in sessions:
            finish(session, destination, None, f"status {status}" if status else None)

    follow_process_group(begin)
    if plan["rank"] is not None:
        begin()
    return end


def run_in_subprocess() -> int:
    """The arguments are the plan, and then what Python would have been given."""
    plan, is_module = json.loads(sys.argv[1]), sys.argv[2] == "-m"
    target, *arguments = sys.argv[2 + is_module :]
    destination = _destination(plan)
    try:
        session = _session(plan, destination)
        return run_in(session, destination, Program(target, arguments, is_module))
    except HotstepError as error:
        say(str(error))
        return 2


def _session(plan: dict[str, Any], destination: Destination) -> Session:
    return Session(Options(**plan["options"]), plan["title"], destination, SUMMARY_MODULE)


def _destination(plan: dict[str, Any]) -> Destination:
    destination = Destination(plan["job"], home=plan["home"])
    destination.rank = plan["rank"]
    return destination
