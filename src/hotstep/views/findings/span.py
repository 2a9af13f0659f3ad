"""The stretch of a profile that findings judge, and that their savings cover."""

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np

from hotstep.model.frames import Frame, Kind, Phase
from hotstep.model.nodes import NONE, Mask, Measures
from hotstep.model.units import counted, duration
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.steady import steady_nodes
from hotstep.views.findings.finding import Finding
from hotstep.views.findings.own_lines import NOWHERE, OwnLines, Place


class Span:
    """The recorded steps after warm-up; without such steps, all but imports and compilation.

    Measures have one entry a node. They are of the main process, and the mean over ranks.
    """

    def __init__(self, attribution: Attribution) -> None:
        self.attribution, self.profile, self.nodes = (
            attribution,
            attribution.profile,
            attribution.nodes,
        )
        profile, steady = attribution.profile, steady_nodes(attribution.profile)
        self.steps = steady.steps
        self.ranks = max(len(profile.ranks), 1)
        counts = attribution.in_main & ~attribution.in_background & (not profile.flat)
        self.counts: Mask = counts & (attribution.nearest(Kind.IMPORT, Kind.COMPILE) == NONE)
        self.self_ns: Measures = np.nan_to_num(steady.self_ns) * self.counts / self.ranks
        self.calls: Measures = np.nan_to_num(steady.calls) * self.counts / self.ranks
        self.wall_ns = self._wall_ns()

    def _wall_ns(self) -> float:
        steps, profile = self.profile.steps, self.profile
        steady = (steps.warmup == 0) & ~np.isnan(steps.forward_ns)
        if self.steps and steady.any():
            return float(steps.wall_ns[steady].sum() / steps.count[steady].sum() * self.steps)
        thread = self.attribution.nearest(Kind.THREAD)
        busiest = np.bincount(thread + 1, self.self_ns).max(initial=0)
        if profile.flat or not profile.run.wall_ns:
            return float(busiest)
        # A trace has gaps between its events, which are time all the same.
        apart = self.attribution.in_main & (
            self.attribution.nearest(Kind.IMPORT, Kind.COMPILE) != NONE
        )
        left_out = np.nansum(self.nodes.self_ns[apart]) / self.ranks
        return float(max(busiest, profile.run.wall_ns - left_out - self._overhead_ns()))

    def _overhead_ns(self) -> float:
        return float(np.nansum(self.nodes.overhead_ns[self.attribution.in_main])) / self.ranks

    def with_evaluation(self) -> "Span":
        """Also the modules and operators that no step after warm-up ran."""
        if not self.steps:
            return self
        attribution, nodes, wider = self.attribution, self.nodes, copy.copy(self)
        computes = (attribution.module_node != NONE) | attribution.within_operator
        in_steps = nodes.subtree_sums(self.calls + self.self_ns) > 0
        outside = computes & ~in_steps & self.counts & (nodes.phase != Phase.DATA)
        extra_ns = np.nan_to_num(nodes.self_ns) * outside / self.ranks
        wider.self_ns, wider.wall_ns = self.self_ns + extra_ns, self.wall_ns + extra_ns.sum()
        wider.calls = self.calls + np.nan_to_num(nodes.calls) * outside / self.ranks
        return wider

    @property
    def has_calls(self) -> bool:
        """Whether the source has timed calls in a tree, which most findings need."""
        return bool(self.wall_ns > 0 and self.calls.any())

    @cached_property
    def lines(self) -> OwnLines:
        return OwnLines(self.attribution)

    @cached_property
    def device_share(self) -> float:
        """Turns device time, which is over all steps and ranks, into this span's."""
        run = self.profile.run
        covered = run.device_steps or run.recorded_steps
        return (self.steps / covered if self.steps and covered else 1) / self.ranks

    def of_host(self, saving_ns: float) -> float:
        """What a faster host saves: with a device, no more than the time that it was idle."""
        if not (device := self.profile.device):
            return min(saving_ns, self.wall_ns)
        return max(0, min(saving_ns, self.wall_ns - device.busy_ns * self.device_share))

    def named(self, test: Callable[[Frame], object]) -> Mask:
        """The nodes whose frame passes the test."""
        return np.array([bool(test(f)) for f in self.profile.frames], bool)[self.nodes.frame]

    def in_sampled_steps(self, where: Mask) -> Measures:
        """The host time of these nodes in each of the sampled steps, of which there may be none."""
        samples = self.profile.step_samples
        if not len(samples):
            return np.empty(0)
        return np.asarray(samples[:, where & self.counts].sum(axis=1, dtype=float) / self.ranks)

    def module_of(self, weights: Measures) -> str | None:
        """The innermost module that holds most of the weight."""
        modules, charged = self.profile.modules, self.attribution.charged_module_node
        inside = charged != NONE
        held = np.bincount(self.nodes.module[charged[inside]], weights[inside], len(modules))
        for index in reversed(range(len(modules))):
            if held[index] > 0.8 * weights.sum():
                return modules[index].path
            if modules[index].parent != NONE:
                held[modules[index].parent] += held[index]
        return None

    def time(self, ns: float) -> str:
        """In words, for one step if there are steps."""
        return f"{duration(ns / self.steps)} a step" if self.steps else duration(ns)

    def number(self, count: float, nouns: str) -> str:
        if self.steps and count >= 2 * self.steps:
            return f"{count / self.steps:,.0f} {nouns} a step"
        over = f" in {counted(self.steps, 'step')}" if self.steps else ""
        return f"{count:,.0f} {nouns}{over}"

    def finding(
        self,
        kind: str,
        message: str,
        advice: str,
        place: Place = NOWHERE,
        *,
        saving_ns: float,
        module: str | None = None,
        out_of_ns: float | None = None,
    ) -> Finding:
        whole = self.wall_ns if out_of_ns is None else out_of_ns
        percent = round(min(100 * saving_ns / whole, 100), 1) if whole > 0 else None
        return Finding(kind, message, advice, *place, module, round(saving_ns), percent)
