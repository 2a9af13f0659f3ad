"""Clocks for the host and for an asynchronous device, each able to empty its cache."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from time import perf_counter_ns
from typing import Any, Protocol

import numpy as np

from hotstep.timing.values import loaded_torch

_MEBIBYTE = 2**20
_ASSUMED_CACHE_BYTES = 64 * _MEBIBYTE
_LARGEST_FLUSH_BYTES = 512 * _MEBIBYTE
# Synchronising an idle device takes microseconds. A longer wait was for another stream's work.
_IDLE_WAIT_NS = 50_000

Loop = Callable[[int], None]


class Timer(Protocol):
    description: str

    def time(self, loop: Loop, calls: int, prepare: Callable[[], None] | None = None) -> float:
        """Nanoseconds that `loop(calls)` takes, after an untimed `prepare()`."""

    def flush_cache(self) -> None: ...


class HostTimer:
    description = "the host's clock"

    def time(self, loop: Loop, calls: int, prepare: Callable[[], None] | None = None) -> float:
        if prepare:
            prepare()
        start = perf_counter_ns()
        loop(calls)
        return perf_counter_ns() - start

    def flush_cache(self) -> None:
        # Read and written, since a plain fill may go around the cache.
        np.add(self._filler, 1, out=self._filler)

    @cached_property
    def _filler(self) -> Any:
        return np.ones(min(2 * _host_cache_bytes(), _LARGEST_FLUSH_BYTES) // 8, np.int64)


def _host_cache_bytes() -> int:
    try:
        files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        return max(int(file.read_text().strip().removesuffix("K")) for file in files) * 1024
    except (OSError, ValueError):
        return _ASSUMED_CACHE_BYTES


class Device(Protocol):
    """What the device timer needs. Events behave as `torch.cuda.Event` does."""

    name: str

    def event(self) -> Any: ...
    def record(self, event: Any) -> None: ...
    def synchronize(self) -> None: ...
    def flush_cache(self) -> None: ...


class DeviceTimer:
    """Times the work on the device's own clock, and not the calls that launch it."""

    def __init__(self, device: Device, clock: Callable[[], float] = perf_counter_ns) -> None:
        self.description = f"events on {device.name}"
        self.flush_cache = device.flush_cache
        self._device, self._clock = device, clock

    def time(self, loop: Loop, calls: int, prepare: Callable[[], None] | None = None) -> float:
        device = self._device
        start, end = device.event(), device.event()
        device.synchronize()
        if prepare:
            prepare()  # queued ahead of the start, so it is untimed and hides the first launch
        device.record(start)
        loop(calls)
        device.record(end)
        end.synchronize()
        stream_done = self._clock()
        device.synchronize()
        elsewhere = self._clock() - stream_done
        return float(start.elapsed_time(end) * 1e6 + (elsewhere > _IDLE_WAIT_NS) * elsewhere)


class TorchDevice:
    """Events go to the first of the devices; all are waited for."""

    def __init__(self, devices: list[Any]) -> None:
        self.name = str(devices[0])
        self._devices = devices
        self._backend = loaded_torch().get_device_module(devices[0])

    def event(self) -> Any:
        return self._backend.Event(enable_timing=True)

    def record(self, event: Any) -> None:
        with self._on(self._devices[0]):
            event.record()

    def synchronize(self) -> None:
        for device in self._devices:
            with self._on(device):
                self._backend.synchronize()

    def flush_cache(self) -> None:
        for filler in self._fillers:
            filler.zero_()

    def _on(self, device: Any) -> Any:
        """MPS has one device, and no way to choose it."""
        return self._backend.device(device) if hasattr(self._backend, "device") else nullcontext()

    @cached_property
    def _fillers(self) -> list[Any]:
        torch, size = loaded_torch(), 4 * _ASSUMED_CACHE_BYTES
        return [torch.empty(size, dtype=torch.uint8, device=device) for device in self._devices]


def timer_for(devices: Iterable[Any]) -> Timer:
    """The timer for variants whose tensors lie on these devices."""
    used = sorted({d for d in devices if d.type not in ("cpu", "meta")}, key=str)
    torch = loaded_torch()
    if not used and torch is not None and torch.cuda.is_initialized():
        # A variant can launch work on tensors that are neither its inputs nor its result.
        used = [torch.device("cuda", torch.cuda.current_device())]
    return DeviceTimer(TorchDevice(used)) if used else HostTimer()
