"""Light hooks that see steps end, note what each computed, and stop the script in time."""

import functools
import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hotstep.model import torch_names
from hotstep.tuning.runtime import after_import, around_models
from hotstep.tuning.trial import clock, processes, results
from hotstep.tuning.trial.orders import RESEED, RULES, Orders, Report, Step
from hotstep.tuning.trial.scout import Scout, is_users

_LEAST_STEPS, _MOST_STEPS = 5, 2000
_MOST_SAMPLES = 8  # tensors in a step
# An optimizer that has been made is waited for this many times as long as the scout measures.
_PATIENCE = 20
_now = time.monotonic  # the script may replace it


@dataclass
class _Boundary:
    source: int
    instant: clock.Instant
    compilations: int
    values: list[Any]
    inputs: list[Any]
    random: int
    calls: int  # so far


class Watcher:
    def __init__(self, asked: Orders, finish: Callable[[Report], None]) -> None:
        self._asked, self._finish, self._pid = asked, finish, os.getpid()
        self._scout = None if asked.rule else Scout()
        self._rule = asked.rule or RULES[-1]
        self._clock = clock.Clock()
        self._boundaries: list[_Boundary] = []
        self._sources: dict[int, int] = {}
        self._counts: Counter[int] = Counter()
        self._losses: list[Any] = []
        self._outputs: list[Any] = []
        self._inputs: list[Any] = []
        self._disturbed: set[int] = set()
        self._trains = False
        self._counts_calls, self._calls = bool(self._scout) or asked.counts_calls, 0
        package: Any = sys.modules["hotstep"]
        package.step = lambda samples=None: self._reached("mark", None)
        after_import("torch", self._install)

    def script_ended(self) -> None:
        self._report(Report(ended=True))

    def script_failed(self, error: BaseException) -> None:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
        where = f" at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
        text = next(iter(str(error).strip().splitlines()), "")
        if isinstance(error, SystemExit) and isinstance(error.code, int):
            text = f"status {error.code}"
        if os.getpid() != self._pid:
            os._exit(1)
        self._finish(Report(error=f"{type(error).__name__}{where}: {text[:300]}".rstrip(": ")))

    def _install(self) -> None:
        torch = sys.modules["torch"]
        if self._scout:
            self._scout.install()
        if self._counts_calls or self._rule in ("mark", "module") or self._asked.disturbance:
            around_models(self._call_model)
        sys.modules[torch_names.OPTIMIZER_MODULE].register_optimizer_step_post_hook(
            _eager(lambda optimizer, *_: self._reached("optimizer", optimizer))
        )
        backward = torch.autograd.backward

        @functools.wraps(backward)
        def watched(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or _is_in_backward():
                return backward(tensors, *args, **kwargs)
            self._before_backward(tensors)
            backward(tensors, *args, **kwargs)
            self._reached("backward", None)

        torch.autograd.backward = watched

    def _call_model(self, call: Any, model: Any, args: Any, kwargs: Any) -> Any:
        if self._asked.disturbance and id(model) not in self._disturbed:
            if self._asked.disturbance != RESEED:
                results.nudge(model, float(self._asked.disturbance))
            elif not self._disturbed:
                results.reseed()
            self._disturbed.add(id(model))
        result = call(model, *args, **kwargs)
        self._calls += self._counts_calls
        if self._scout:
            self._scout.model_called(model, result)
        if not self._trains and self._is_watching():
            if len(self._outputs) < _MOST_SAMPLES:
                self._clock.pause()
                with suppress(Exception):  # an odd kind of tensor
                    self._outputs += results.sample(result)
                    self._inputs += results.sample([args, kwargs], whole_numbers=True)
                self._clock.resume()
            self._reached("module", model)
        return result

    def _before_backward(self, loss: Any) -> None:
        self._trains = True
        if self._scout:
            self._scout.backward_called()
        if self._is_watching() and len(self._losses) < _MOST_SAMPLES:
            self._clock.pause()
            with suppress(Exception):
                self._losses += results.sample(loss)
            self._clock.resume()

    def _is_watching(self) -> bool:
        cuda = clock.device()
        return os.getpid() == self._pid and not (cuda and cuda.is_current_stream_capturing())

    def _reached(self, rule: str, by: Any) -> None:
        if not self._is_watching():
            return
        if self._scout and RULES.index(rule) < RULES.index(self._rule):
            self._adopt(rule)
        if rule != self._rule:
            return
        source = self._sources.setdefault(id(by), len(self._sources))
        if not self._scout and source != self._asked.source:
            return
        self._clock.pause()
        compilations = _compilations()
        if not self._boundaries or compilations != self._boundaries[-1].compilations:
            self._clock.warmed_up()
            if self._scout:
                self._scout.warmed_up()
        values, inputs = (self._losses, []) if self._trains else (self._outputs, self._inputs)
        if rule == "optimizer" and not self._trains:  # gradients by hand, so there is no loss
            values, inputs = results.sample([group["params"] for group in by.param_groups]), []
        now, random = self._clock.now(), results.random_digest()
        self._boundaries.append(
            _Boundary(source, now, compilations, values, inputs, random, self._calls)
        )
        self._losses, self._outputs, self._inputs = [], [], []
        self._counts[source] += 1
        if self._has_enough():
            self._report(Report())
        if self._asked.turn_steps and (len(self._boundaries) - 1) % self._asked.turn_steps == 0:
            processes.wait_for_turn(self._asked.socket)
        self._clock.resume()

    def _adopt(self, rule: str) -> None:
        """What was seen under a weaker rule was part of the first step."""
        if self._rule == "module":
            self._outputs = [part for boundary in self._boundaries for part in boundary.values]
            self._inputs = [part for boundary in self._boundaries for part in boundary.inputs]
        else:
            self._losses[:0] = [part for boundary in self._boundaries for part in boundary.values]
        self._rule, self._boundaries, self._sources, self._counts = rule, [], {}, Counter()

    def _has_enough(self) -> bool:
        steps = max(self._counts.values())
        if not self._scout:
            deadline = self._asked.deadline
            return steps >= self._asked.steps or (deadline is not None and _now() >= deadline)
        last = self._boundaries[-1]
        steady = [b for b in self._boundaries[-_MOST_STEPS:] if b.compilations == last.compilations]
        seconds = last.instant.seconds - steady[0].instant.seconds
        if self._scout.optimizers and self._rule in ("backward", "module"):
            return seconds >= _PATIENCE * self._asked.seconds
        # After a slow start, more steps cost little and steady the figure.
        start = self._boundaries[0].instant.seconds - self._clock.start.seconds
        enough = min(max(start / 2, self._asked.seconds), 2 * self._asked.seconds)
        is_long = seconds >= enough and min(steps, len(steady)) >= _LEAST_STEPS
        return is_long or steps >= _MOST_STEPS

    def _report(self, report: Report) -> None:
        if os.getpid() != self._pid:
            return
        report.rule, report.source = self._rule, self._asked.source
        report.solitary, report.peak_bytes = self._clock.is_solitary(), clock.peak_bytes()
        if self._scout:
            most = max(self._counts.values(), default=0)
            # Of several that take turns, the last.
            turns = [source for source, count in self._counts.items() if count >= max(most - 1, 2)]
            report.source, report.facts = max(turns, default=0), self._scout.finish()
            report.facts.compiled = _compilations() > 0
            report.facts.asleep = self._clock.share_asleep()
            report.facts.host_peak_bytes = clock.host_peak_bytes()
        report.steps = self._steps(report.source)
        if torch := sys.modules.get("torch"):
            report.versions = {"torch": str(torch.__version__)}
        self._finish(report)

    def _steps(self, source: int) -> list[Step]:
        ends = [boundary.instant for boundary in self._boundaries if boundary.source == source]
        durations, steps, compilations = iter(self._clock.durations(ends)), [], 0
        values, inputs, calls_before = [], [], 0
        for boundary in self._boundaries:
            values += boundary.values
            inputs += boundary.inputs
            if boundary.source == source:
                compiled = boundary.compilations != compilations
                values, inputs = (results.numbers(x[:_MOST_SAMPLES]) for x in (values, inputs))
                random, calls = boundary.random, boundary.calls - calls_before
                steps.append(Step(*next(durations), compiled, values, inputs, random, calls))
                calls_before = boundary.calls
                values, inputs, compilations = [], [], boundary.compilations
        return steps


def _eager(hook: Callable[..., None]) -> Callable[..., None]:
    """Keeps a compiled optimizer step from tracing the hook, without importing the compiler."""

    def call(*args: Any) -> None:
        compiler = sys.modules["torch"].compiler
        (compiler.disable(hook) if compiler.is_dynamo_compiling() else hook)(*args)

    return call


def _is_in_backward() -> bool:
    return bool(sys.modules["torch"]._C._current_graph_task_id() != -1)


def _compilations() -> int:
    counters = getattr(sys.modules.get(torch_names.COMPILER_COUNTERS_MODULE), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))
