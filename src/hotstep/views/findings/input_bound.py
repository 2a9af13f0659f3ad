"""Steps wait for data."""

import math
from collections.abc import Iterator

import numpy as np

from hotstep.model.frames import Phase
from hotstep.model.nodes import NONE, Measures
from hotstep.views.analysis.attribution import holds
from hotstep.views.findings.finding import Finding
from hotstep.views.findings.span import Span

LEAST_SHARE = 0.1
LEAST_NS_A_STEP = 1e6  # a batch from a worker costs nearly this much to receive
LEAST_NS = 50e6  # without steps
LEAST_SHARE_OF_WAIT = 0.1  # for a line to be named

_WITH_WORKERS = "MultiProcessingDataLoaderIter"


def find(span: Span) -> Iterator[Finding]:
    attribution = span.attribution
    loading = (span.nodes.phase == Phase.DATA) & (attribution.apart == NONE)
    waiting = span.self_ns[loading].sum()
    saving = span.of_host(waiting)
    least = LEAST_NS_A_STEP if span.steps else LEAST_NS
    if saving < max(LEAST_SHARE * span.wall_ns, least) or _one_stall(span, waiting, least):
        return
    has_workers = any(_WITH_WORKERS in frame.name for frame in span.profile.frames)
    in_loader, in_workers = _loader_work(span)
    work = in_workers if in_workers.any() else in_loader
    place, ns = span.lines.largest(work)
    message = f"Waiting for data takes {span.time(waiting)}."
    advice = _advice(span, waiting, has_workers)
    starts = span.nodes.nearest(span.named(lambda f: f.name == f"_{_WITH_WORKERS}.__init__"))
    starting = span.self_ns[loading & (starts != NONE)].sum()
    if starting > waiting / 2:
        message += f" Starting workers is {starting / waiting:.0%} of it."
        advice, ns = "Give the DataLoader persistent_workers=True, or fewer workers.", 0
    if ns >= LEAST_SHARE_OF_WAIT * waiting:
        doer = "workers'" if in_workers.any() else "loader's"
        message += f" This line is {ns / work.sum():.0%} of the {doer} own code."
    else:  # own code does not explain the wait, so the place is the line that waits
        place, _ = span.lines.largest(span.self_ns * loading * (in_loader == 0))
    yield span.finding("input-bound", message, advice, place, saving_ns=saving)


def _one_stall(span: Span, waiting: float, least: float) -> bool:
    """Whether the wait would be too small without the step that had most of it."""
    sampled = span.in_sampled_steps(span.nodes.phase == Phase.DATA)
    if len(sampled) < 3:
        return False
    longest = sampled.max() / (span.steps or 1)
    return bool(waiting - longest < max(LEAST_SHARE * (span.wall_ns - longest), least) / 2)


def _loader_work(span: Span) -> tuple[Measures, Measures]:
    """Time in and under the own code that a loader runs, in the main process and in workers."""
    attribution, nodes = span.attribution, span.nodes
    in_own_code = attribution.nodes.nearest(attribution.is_own)
    # A worker also runs what prepares it, such as libraries' handlers for a fork.
    fetching = nodes.nearest(span.named(lambda frame: frame.name.endswith("Fetcher.fetch")))
    in_worker = ~attribution.in_main & (fetching != NONE) & (in_own_code > fetching)
    in_loader = holds(nodes.phase == Phase.DATA, in_own_code)
    works = attribution.apart == NONE
    return span.self_ns * in_loader * works, np.nan_to_num(nodes.self_ns) * in_worker * works


def _advice(span: Span, waiting: float, has_workers: bool) -> str:
    cheaper = "make a sample cheaper: prepare it once and cache it, or work on whole batches."
    if has_workers:
        return f"Raise the DataLoader's num_workers and set persistent_workers=True, or {cheaper}"
    if (spare := _spare_cores(span, waiting)) < 1:
        return f"No core is free for a worker, so {cheaper}"
    # So many make a batch in the time that the rest of a step takes, with one to spare.
    workers = math.ceil(waiting / max(span.wall_ns - waiting, waiting / 7)) + 1
    workers = int(min(workers, spare))
    return f"Give the DataLoader num_workers={workers}, or {cheaper}"


def _spare_cores(span: Span, waiting: float) -> float:
    """A loader that waits for a disk or a network needs none."""
    switches, cpu_ns = span.profile.run.switches, span.loop.mean_of(span.profile.steps.cpu_ns)
    if not switches.cores or cpu_ns is None or span.wall_ns - cpu_ns > waiting / 2:
        return math.inf
    return switches.cores - (1 if span.attribution.has_device else switches.threads or 1)
