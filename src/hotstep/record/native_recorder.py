"""One recording on the native collector."""

import functools
import sys
import threading
from importlib import import_module
from types import CodeType
from typing import TYPE_CHECKING, Any

from hotstep.model.run import Run
from hotstep.record import collector, costs, environment, quick_steps
from hotstep.record.clocks import at_one_moment
from hotstep.record.generated import is_compiled_step
from hotstep.record.listener import Listener
from hotstep.record.messages import say
from hotstep.record.module_census import ModuleCensus
from hotstep.record.options import Options
from hotstep.record.probe import PROBES, Probe
from hotstep.record.real_time import time
from hotstep.record.roles import library_roots
from hotstep.record.schedule import Schedule
from hotstep.record.sources import Sources
from hotstep.record.steps import Rule, StepFinder

if TYPE_CHECKING:
    from hotstep.model.profile import Profile

_SHORTEST_TIMELINE_CALL_NS = 10_000


def is_stop_after(error: BaseException | None) -> bool:
    """Whether this is what a recorder raises in the program when --stop-after is reached."""
    return type(error) is SystemExit and hasattr(error, "is_stop_after")


class NativeRecorder:
    collector_name = "native"

    def __init__(self, options: Options, title: str) -> None:
        self.options, self.title = options, title
        self.core, self._python_costs = self._load_core()
        # A search would touch every object, and so copy the memory that a forked worker shares.
        instances = (lambda _: []) if options.is_worker else self.core.instances
        self.census, self.sources = ModuleCensus(instances), Sources()
        self.gauge = costs.Gauge(self.core.ticks, self.core.set_cost)
        self.notes: list[str] = []
        self.has_torch = False
        self.probes: list[Probe] = []
        self._schedule = Schedule(options)
        self._optimizer_hook: Any = None
        self._skips_steps, self._least_rule_to_skip = options.skips_steps, Rule.EXPLICIT
        self._stopped_at: tuple[int, int] | None = None
        self._paused_ticks = 0
        book = functools.partial(self.core.shielded, self._guarded, self._step_was_called)
        self._quick = quick_steps.QuickSteps(self.core.ticks, book)
        self.step = self._quick.step if options.skips_steps else book
        self.open_label, self.close_label = self.core.open_label, self.core.close_label

    def start(self) -> None:
        core = self.core
        self._hooks = self._take_hooks()
        self._started_at = self._now()
        self._listener = Listener(
            self.census, self.sources, self.probes, self._attach_torch, self._fail
        )
        costs.reference_ticks(core.ticks)  # warms it up, and gives the clock time to show its rate
        shortest_call = round(_SHORTEST_TIMELINE_CALL_NS / self.ns_a_tick())
        self._longest_quick_step = round(quick_steps.LONGEST_NS / self.ns_a_tick())
        core.open(self._listener, shortest_call, self.options.shapes)
        self._set_costs(self._python_costs)
        self._listener.optimizer_appears = self._optimizer_appears
        self.steps = self._listener.steps = StepFinder(core, self.options, self._after_step)
        self._attach_torch()
        self._started_at = self._now()
        self._hooks.switch(True)
        for probe in self.probes:
            probe.recording_begins()
        self.steps.set_up_continues()

    def leave_thread(self) -> None:
        self.core.leave_thread()

    def lend_stack(self, frames: int) -> None:
        self.core.lend_stack(frames)

    def stop(self, error: BaseException | None) -> "Profile":
        self._paused_ticks = self.core.paused_ticks()
        self._hooks.release()
        self._stopped_at = self._now()
        try:
            if self._optimizer_hook:
                self._optimizer_hook.remove()
            self.gauge.read()
            self.steps.steps_were_timed(self._quick.take())
            self.steps.program_ended()
            for probe in self.probes:
                self._guarded(probe.stop, error)
            return self.snapshot()
        finally:
            self.core.close()

    def abandon(self) -> None:
        self._hooks.release()
        if self._optimizer_hook:
            self._optimizer_hook.remove()
        for probe in self.probes:
            probe.abandon()

    def snapshot(self) -> "Profile":
        from hotstep.record.conversion import to_profile  # numpy waits until it is needed

        if fault := self.core.fault():
            self._warn(f"Recording stopped early, after a fault in the collector: {fault}.")
        ns_a_tick = self.ns_a_tick()
        ticks = (self._stopped_at or self._now())[0] - self._started_at[0] - self._paused_ticks
        rank, world_size = environment.rank_and_world_size()
        run = Run(
            collector=self.collector_name,
            title=self.title,
            wall_ns=max(0, round(ticks * ns_a_tick)),
            versions=environment.versions(),
            hardware=environment.hardware(self.has_torch),
            rank=rank,
            world_size=world_size,
            recursion_limit=sys.getrecursionlimit(),
            library_roots=library_roots(),
            finished=self._stopped_at is not None,
        )
        is_stuck = Rule.OPTIMIZER == self.steps.rule < self._least_rule_to_skip
        if self.options.skips_steps and is_stuck:
            self._note(
                "The whole run was recorded: with a compiled optimizer, --every and --steps need a "
                "call of hotstep.step() at the end of each step."
            )
        capture = self.core.capture()
        if capture["lost_hook"]:
            self._warn(
                "Another profiler took Python's profile hook, so functions, lines and modules are "
                "missing for that time. Run without it, or use Python 3.12 or newer."
            )
        return to_profile(self, capture, run, ns_a_tick)

    def ns_a_tick(self) -> float:
        if self.core.ticks_are_nanoseconds():
            return 1.0
        ticks, nanoseconds = self._now()
        return (nanoseconds - self._started_at[1]) / (ticks - self._started_at[0])

    def _now(self) -> tuple[int, int]:
        return at_one_moment(self.core.ticks, time.perf_counter_ns)

    def _set_costs(self, measured: costs.Costs) -> None:
        self.gauge.add(costs.for_kinds(measured, self.options.shapes))

    def _load_core(self) -> tuple[collector.Core, costs.Costs]:
        loaded = collector.core()
        if _torch_is_imported():
            collector.torch_half()  # a failure is better known before anything starts
        return loaded

    def _take_hooks(self) -> collector.Hooks:
        return collector.Hooks(self.core)

    def _attach_torch(self) -> None:
        if not self.has_torch and _torch_is_imported():
            self._connect_torch()

    def _connect_torch(self) -> None:
        half, torch_costs = collector.torch_half()
        self._set_costs(torch_costs)
        collector.attach_torch(self.core, half)
        self.has_torch = True
        created = (import_module(f"{__package__}.{name}").create(self) for name in PROBES)
        self.probes += () if self.options.is_worker else filter(None, created)

    def _optimizer_appears(self, step: CodeType) -> None:
        # With the hooks off, nothing else would tell of the optimizer's step. But dynamo would
        # trace this hook and break its graph, so a compiled optimizer goes without.
        if self.options.skips_steps and not self._optimizer_hook and not is_compiled_step(step):
            register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
            hook = functools.partial(self.core.shielded, self._guarded, self._optimizer_stepped)
            self._optimizer_hook = register(hook)
            self._listener.hears_optimizers = False
            self._least_rule_to_skip = Rule.OPTIMIZER

    def _optimizer_stepped(self, optimizer: object, *_arguments: object) -> None:
        if self.steps.rule < Rule.EXPLICIT and not _inside_another_optimizer():
            self.steps.optimizer_stepped(optimizer)

    def _step_was_called(self, samples: int | None) -> None:
        if not self.has_torch:
            self._attach_torch()
        self.steps.steps_were_timed(self._quick.take())
        self.steps.step_was_called(samples)
        if not self._hooks.on:
            self._quick.allow(self._uneventful_steps(), self._longest_quick_step)

    def _uneventful_steps(self) -> int:
        """How many of the next steps neither switch the hooks on nor stop the program."""
        done = self.steps.book.log.count
        ends = range(done + 1, done + 1 + quick_steps.MOST_WAITING)
        matter = (n for n in ends if self._schedule.records(n) or n == self.options.stop_after)
        return next(matter, ends.stop) - ends.start

    def _guarded(self, method: Any, *arguments: object) -> None:
        try:
            method(*arguments)
        except Exception as error:
            if not self._listener.takes_blame(error):
                raise

    def _after_step(self) -> bool:
        steps, options = self.steps, self.options
        done = steps.book.log.count
        if self._skips_steps and steps.rule >= self._least_rule_to_skip:
            if steps.book.has_partial_step or (
                done == 1 and not (self._schedule.records(0) and steps.book.log.recorded)
            ):
                if self._hooks.on:
                    self._hooks.switch(False)
                self.core.clear()
                steps.book.disown_all()
            if self._hooks.on != self._schedule.records(done):
                self._hooks.switch(not self._hooks.on)
        if self._hooks.on:
            self.gauge.read()
        for probe in self.probes:
            probe.step_ended(self._hooks.on)
        if options.stop_after and done >= options.stop_after and not self._awaits_optimizer():
            raise self._stop_after(done)
        return self._hooks.on

    def _stop_after(self, steps: int) -> SystemExit:
        if not any(note.endswith("by --stop-after.") for note in self.notes):
            is_main = threading.get_ident() == threading.main_thread().ident
            what = "The program" if is_main else "The thread that ran the steps, and no other,"
            self._note(f"{what} was stopped after {steps:,} steps, by --stop-after.")
        stop = SystemExit(0)  # of a subclass, `threading` would print a traceback
        vars(stop)["is_stop_after"] = True
        return stop

    def _awaits_optimizer(self) -> bool:
        """Whether the steps so far are only the forward passes before an optimizer's first."""
        if self.steps.rule != Rule.MODULE:
            return False
        return bool(self.core.instances(sys.modules["torch"].optim.Optimizer))

    def _fail(self, error: BaseException) -> None:
        self.core.fail(f"{type(error).__name__}: {error}")
        self._warn(f"Recording stopped early, after a fault in the collector: {self.core.fault()}.")

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _warn(self, note: str) -> None:
        if note not in self.notes:
            say(note)
        self._note(note)


def _torch_is_imported() -> bool:
    # `compile` is among the last things that torch's __init__ defines.
    return hasattr(sys.modules.get("torch"), "compile")


def _inside_another_optimizer() -> bool:
    """Called from a post hook, whose caller is the wrapper that every optimizer's step shares."""
    frame: Any = sys._getframe(3)
    while frame.f_code.co_name == "shielded":  # a frame only in the fallback
        frame = frame.f_back
    wrapper = frame.f_code
    while frame := frame.f_back:
        if frame.f_code is wrapper:
            return True
    return False
