"""Times garbage collections with no Python frame.

Python drops what a collection's callback raises. A signal handler can run in any Python frame, so
with a callback in Python the program would lose the handler's exception.
"""

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterator


def callback_for(
    times: list[int], ticks: Callable[[], int], without_hook: Callable[[], None]
) -> Callable[..., object]:
    """For gc.callbacks. It adds each start to `times`, and each stop negated.

    It calls `without_hook` if the thread has no profile hook: nothing else would run by then.
    """
    now = map(operator.call, itertools.repeat(ticks))
    has_no_hook = map(operator.is_, iter(sys.getprofile, ...), itertools.repeat(None))
    choices: tuple[Callable[[], object], ...] = (tuple, without_hook)
    rescues: Iterator[object] = map(operator.call, map(choices.__getitem__, has_no_hook))

    def advancing(actions: Iterator[object]) -> property:
        return property(functools.partial(next, actions))

    class Phases:
        start = advancing(map(times.append, now))
        stop = advancing(zip(map(times.append, map(operator.neg, now)), rescues, strict=False))

    # The collector passes the phase's name and its details, which serve as getattr's default.
    return functools.partial(getattr, Phases())
