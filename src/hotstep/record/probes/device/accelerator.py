"""The little that hotstep asks of a device. ROCm answers to the same names as CUDA."""

import os
import sys
import weakref
from collections.abc import Callable

SWITCH = "HOTSTEP_DEVICE"
_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def exists() -> bool:
    """Whether this torch could use one. Asking the driver would spoil a later fork."""
    return os.environ.get(SWITCH) != "off" and bool(sys.modules["torch"].backends.cuda.is_built())


def is_in_use() -> bool:
    return exists() and bool(sys.modules["torch"].cuda.is_initialized())


def may_come_into_use() -> bool:
    """Kineto would start the driver, before the program has set CUDA_VISIBLE_DEVICES or forked."""
    torch = sys.modules["torch"]
    is_idle = torch.backends.cuda.is_built() and not torch.cuda.is_initialized()
    return bool(is_idle) and any(map(os.path.exists, _DRIVERS))


def on_first_use(method: Callable[[], None]) -> None:
    """torch may keep what it is given for as long as the process lives, so that is weak."""
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if alive := reference():
            alive()

    sys.modules["torch"].cuda._lazy_call(call)


def is_capturing() -> bool:
    """Waiting for the device while a CUDA graph is being captured would spoil the graph."""
    return is_in_use() and bool(sys.modules["torch"].cuda.is_current_stream_capturing())


def finish_work() -> None:
    """Waits only for devices that the program uses: waiting for another would take its memory."""
    torch = sys.modules["torch"]
    if torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            if torch._C._cuda_hasPrimaryContext(device):
                torch.cuda.synchronize(device)
