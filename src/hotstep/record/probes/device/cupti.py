"""Has Kineto detach CUPTI after a window. While it is attached, every launch costs more.

Kineto reads the setting when a trace ends, and again on a thread of its own, which detaches at the
end of the next call into CUDA. Another trace must not start before that, nor the process exit.
"""

import contextlib
import os
from collections.abc import Iterator

from hotstep.model.torch_names import CUPTI_TEARDOWN
from hotstep.record.classify.errors import ignoring
from hotstep.record.probes.device import accelerator
from hotstep.record.unpatched import time

_DETACHES_WITHIN_NS = 50_000_000
_POLL_SECONDS = 0.002

_asked_at: int | None = None


def can_trace_graphs() -> bool:
    """torch.compile sets this variable itself where it finds that it must."""
    return os.environ.get(CUPTI_TEARDOWN) == "0" or accelerator.traces_graphs_safely()


@contextlib.contextmanager
def ending_trace(detaches: bool) -> Iterator[None]:
    """A setting of the user's stands, and ours bypasses os.environ."""
    global _asked_at
    if CUPTI_TEARDOWN in os.environ:
        detaches = os.environ[CUPTI_TEARDOWN] == "1"
    elif detaches:
        os.putenv(CUPTI_TEARDOWN, "1")
    try:
        yield
    finally:
        _asked_at = time.monotonic_ns() if detaches else None


def finish_detaching() -> None:
    """Nothing tells when Kineto's thread is done, so it is given time and calls to do it in."""
    if _asked_at is None:
        return
    deadline = _asked_at + _DETACHES_WITHIN_NS
    try:
        with ignoring(RuntimeError):  # the device has failed
            while (device := accelerator.working_device()) is not None:
                if not accelerator.is_capturing():
                    accelerator.record_event(device)
                if time.monotonic_ns() > deadline:
                    break
                time.sleep(_POLL_SECONDS)
    finally:
        forget()


def forget() -> None:
    global _asked_at
    if _asked_at is not None and CUPTI_TEARDOWN not in os.environ:
        os.unsetenv(CUPTI_TEARDOWN)
    _asked_at = None
