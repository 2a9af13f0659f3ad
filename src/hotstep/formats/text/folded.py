"""Folded stacks: frames joined by semicolons, then a number. py-spy and torch write them."""

import re
from collections.abc import Iterator
from itertools import islice

from hotstep.formats import limits
from hotstep.formats.stack_tree import NAMESAKES_NOTE, SAMPLES_NOTE, Site, StackTree, function_frame
from hotstep.formats.text import torch_stacks
from hotstep.formats.text.page import SEARCHED_LINES, Found, Line, Page, is_rule, without_margin
from hotstep.formats.text.pyspy_dump import pyspy_site
from hotstep.formats.text.rows import RowWalk
from hotstep.model.frames import Frame, Kind
from hotstep.model.profile import Profile
from hotstep.model.run import Run

_NUMBER = re.compile(r"[0-9]{1,19}(?:\.[0-9]{1,20})?(?:e[-+]?[0-9]{1,2})?")
# Prose and code have a space after a semicolon, and CSV has a number or nothing there.
_NOT_FRAMES = re.compile(r";(?:[\s;]|[-+]?[0-9][0-9.,:-]*+(?:;|$))| [-+*/]?=$")
_TORCH_FRAME = re.compile(
    rf"\([0-9]+\):_|^<built-in_|^{re.escape(torch_stacks.EXPORTED_MODULE_PREFIX)}"
)
_THREAD = re.compile(r"thread \((?:0x)?[0-9A-Fa-f]+\)")
_PROCESS = re.compile(r"process [0-9]+:")
_NO_FRAME = "(unknown)"
_MAX_LINES = 2_000_000
_ENOUGH_LINES = 3  # to trust stacks that lie among other text
_VOTERS = 2_000


def find(page: Page) -> Iterator[Found]:
    first = _first_line(page)
    if not first:
        return
    limits.require_at_most(page.text.count("\n", first.position), _MAX_LINES, "lines of stacks")
    weights: dict[str, float] = {}
    roots = {_root(line) for line in islice(page.lines(first.position), _VOTERS)} - {""}
    walk = RowWalk(page, first.position, "list of stacks", _MAX_LINES)
    for line in walk:
        stack, weight = _split(line)
        if not weight and line.position == walk.end + 1:
            # A sample outside any frame, whose leading space may be lost.
            stack, weight = _split(line._replace(text=" " + without_margin(line.text)))
        if weight and (_is_stack(stack) or " " not in stack or stack in roots):
            walk.take(line)
            weights[stack] = weights.get(stack, 0) + float(weight)
            limits.require_at_most(len(weights), limits.MAX_ROWS, "different stacks")
        elif _is_stack(line.text.strip()) or _root(line) in roots:
            walk.suspect(line)
    notes = walk.notes()
    if any(_is_stack(_split(line)[0]) for line in islice(page.lines(walk.end), 6, SEARCHED_LINES)):
        notes.append("More stacks follow after other text, and were not read.")
    is_torch = any(_TORCH_FRAME.search(stack) for stack in islice(weights, _VOTERS))
    yield Found(first.position, (_from_torch if is_torch else _from_sampler)(weights, notes))


def _first_line(page: Page) -> Line | None:
    """Where the stacks start, if the text is little else or has several in a row."""
    lines = islice(page.lines(), SEARCHED_LINES if ";" in page.text else _VOTERS)
    run: list[Line] = []
    best, stacks, others = None, 0, 0
    for line in lines:
        stack, weight = _split(line)
        if weight and (_is_stack(stack) or " " not in stack):
            run.append(line)
            stacks += _is_stack(stack)
            if stacks >= _ENOUGH_LINES or (";" in stack and _has_known_frames(stack)):
                return run[0]
            best = best or (run[0] if stacks else None)
        elif not is_rule(line.text):
            run, stacks, others = [], 0, others + (not _is_stack(line.text.strip()))
    return best if others <= _ENOUGH_LINES else None


def _split(line: Line) -> tuple[str, str]:
    """The stack and its number; both are empty if the line does not end in a number."""
    parts = line.text.rsplit(None, 1)
    if len(parts) == 1 and line.text.startswith(
        (" ", "\t")
    ):  # py-spy's samples outside any Python frame
        parts.insert(0, _NO_FRAME)
    if len(parts) < 2 or not _NUMBER.fullmatch(parts[1]):
        return "", ""
    stack = without_margin(parts[0]).removesuffix(";")
    return (stack, parts[1]) if stack else ("", "")


def _root(line: Line) -> str:
    stack = _split(line)[0]
    return stack.partition(";")[0] if _is_stack(stack) else ""


def _is_stack(text: str) -> bool:
    if ";" in text:
        return not _NOT_FRAMES.search(text) or bool(_PROCESS.match(text))
    return _has_known_frames(text)


def _has_known_frames(stack: str) -> bool:
    site = pyspy_site(stack.partition(";")[0])
    return bool(site and site.line) or bool(_TORCH_FRAME.search(stack))


def _from_sampler(weights: dict[str, float], notes: list[str]) -> Profile:
    tree = StackTree[str]()
    for stack, weight in weights.items():
        tree.add(tree.stack(stack.split(";", limits.MAX_DEPTH)), "stack_samples", weight)
    if any(stack.endswith(")") for stack in weights):
        notes.append(NAMESAKES_NOTE)
    return tree.build(_site, Run("file of folded stacks"), notes=[*notes, SAMPLES_NOTE])


def _site(text: str) -> Site:
    if _THREAD.match(text):
        return Site(Frame(Kind.THREAD, text))
    if _PROCESS.match(text):
        return Site(Frame(Kind.PROCESS, text))
    return pyspy_site(text) or Site(function_frame(text))


def _from_torch(weights: dict[str, float], notes: list[str]) -> Profile:
    voters = (stack.split(";", limits.MAX_DEPTH) for stack in islice(weights, _VOTERS))
    inner_first = torch_stacks.innermost_first([*map(torch_stacks.with_spaces, s)] for s in voters)
    if inner_first is None:
        notes.append("Nothing shows which end of a stack is innermost; the last was taken to be.")
    tree = StackTree[str]()
    for stack, microseconds in weights.items():
        frames = stack.split(";", limits.MAX_DEPTH)
        tree.add(tree.stack(frames[::-1] if inner_first else frames), "self_ns", microseconds * 1e3)
    notes.append(
        "export_stacks() gives operators' time by stack, without their names. It was read as host "
        "time; the file does not say if a device metric was chosen."
    )
    notes.append(NAMESAKES_NOTE)
    run = Run("torch.profiler stack export")
    return tree.build(lambda k: torch_stacks.site_of(torch_stacks.with_spaces(k)), run, notes=notes)
