"""Times garbage collections with no Python frame.

Python drops what a collection's callback raises. A signal handler can run in any Python frame, so
with a callback in Python the program would lose the handler's exception.
"""

import functools
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any


def callback_for(
    times: list[int], ticks: Callable[[], int], set_hook: Callable[[], None]
) -> Callable[..., object]:
    """For gc.callbacks. It adds each start to `times`, and each stop negated.

    If this thread has lost its profile hook, nothing else of ours would run again. So it then also
    calls `set_hook`, which must not be Python either.
    """
    hook_and_thread = zip(_calls(sys.getprofile), _calls(threading.get_native_id), strict=False)
    is_lost = map((None, threading.get_native_id()).__eq__, hook_and_thread)
    choices: tuple[Callable[[], object], ...] = (tuple, set_hook)
    rescues: Iterator[object] = map(operator.call, map(choices.__getitem__, is_lost))
    stops = map(times.append, map(operator.neg, _calls(ticks)))

    class Phases:
        start = property(functools.partial(next, map(times.append, _calls(ticks))))
        stop = property(functools.partial(next, zip(stops, rescues, strict=False)))

    # The collector passes the phase's name and its details, which serve as getattr's default.
    return functools.partial(getattr, Phases())


def _calls(function: Callable[[], Any]) -> Iterator[Any]:
    return map(operator.call, itertools.repeat(function))
