"""Gathers the Facts, in the first run only."""

import functools
import gc
import inspect
import os
import resource
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from hotstep.model.own_code import OwnCode
from hotstep.tuning.trial.orders import Facts
from hotstep.tuning.trial.results import tensors_in

_OWN = OwnCode([os.path.dirname(os.__file__)])
_DENORMAL_SHARE = 0.001


def is_users(file: str) -> bool:
    return file in _OWN and "-packages/" not in file and not file.startswith("<")


def _after(owner: Any, name: str, action: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        action(*args)
        return result

    setattr(owner, name, watched)


class Scout:
    def __init__(self) -> None:
        self.facts = Facts()
        self.optimizers: list[Any] = []
        self._models: dict[int, Any] = {}
        self._loaders: dict[int, tuple[Any, int]] = {}
        self._collecting = self._loading = self._collection_began = 0.0
        self.warmed_up()

    def install(self) -> None:
        torch = sys.modules["torch"]
        self.mark_site("torch")
        _after(torch.optim.Optimizer, "__init__", self._optimizer_made)
        _after(torch.utils.data.DataLoader, "__init__", lambda *_: self.mark_site("loader made"))
        _after(torch, "set_anomaly_enabled", lambda *_: self.mark_site("anomaly"))
        _after(torch, "use_deterministic_algorithms", lambda *_: self.mark_site("deterministic"))
        _after(torch.distributions.Distribution, "__init__", self._distribution_made)
        self._time_loading(torch.utils.data.DataLoader)
        gc.callbacks.append(self._collection)

    def mark_site(self, name: str) -> None:
        frame = None if name in self.facts.sites else inspect.currentframe()
        while frame and not is_users(frame.f_code.co_filename):
            frame = frame.f_back
        if frame:
            self.facts.sites[name] = (os.path.abspath(frame.f_code.co_filename), frame.f_lineno)

    def model_called(self, model: Any, result: Any) -> None:
        torch = sys.modules["torch"]
        if torch.is_grad_enabled():
            self.mark_site("trained model")
        if id(model) in self._models:
            return
        self._models[id(model)], weight = model, next(model.parameters())
        self.mark_site("model")
        if not weight.is_cpu:
            self.facts.device = weight.device.type
        if weight.dtype == torch.float32 and not _autocasts(torch, weight.device.type):
            self.facts.float32 = True
        self.facts.denormals |= _has_denormals(tensors_in(result))
        self._read_settings()

    def backward_called(self) -> None:
        if not self.facts.trains:
            self.facts.trains = True
            self._read_settings()

    def warmed_up(self) -> None:
        self._since = (time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF))
        self._collecting = self._loading = 0.0

    def finish(self) -> Facts:
        facts, torch = self.facts, sys.modules.get("torch")
        began, before = self._since
        seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
        facts.collecting, facts.loading = self._collecting / seconds, self._loading / seconds
        system, user = after.ru_stime - before.ru_stime, after.ru_utime - before.ru_utime
        facts.system = system / max(system + user, 1e-9)
        facts.page_faults_per_second = (after.ru_minflt - before.ru_minflt) / seconds
        if "trained model" in facts.sites:
            facts.sites["model"] = facts.sites["trained model"]
        if torch is None:
            return facts
        facts.threads, facts.cores = torch.get_num_threads(), len(os.sched_getaffinity(0))
        if os.environ.get("OMP_NUM_THREADS"):  # the user has said how much of the machine is theirs
            facts.cores = facts.threads
        facts.fast_types = _fast_types(torch, facts.device)
        facts.optimizers = [
            _describe_optimizer(torch, o) for o in self.optimizers if o.param_groups
        ]
        facts.loaders = [_describe_loader(torch, *entry) for entry in self._loaders.values()]
        weights = [weight for model in self._models.values() for weight in model.parameters()]
        facts.denormals |= _has_denormals(tensors_in([weights, [w.grad for w in weights]]))
        self._read_settings()
        return facts

    def _read_settings(self) -> None:
        torch = sys.modules["torch"]
        on_device = self.facts.device == "cuda"
        settings = {
            "anomaly": torch.is_anomaly_enabled(),
            "deterministic": torch.are_deterministic_algorithms_enabled()
            or (on_device and torch.backends.cudnn.deterministic),
            "blocking": on_device and os.environ.get("CUDA_LAUNCH_BLOCKING") == "1",
            "benchmark": torch.backends.cudnn.benchmark,
            "tf32": on_device and _allows_tf32(torch),
        }
        self.facts.settings = sorted({*self.facts.settings, *filter(settings.get, settings)})

    def _optimizer_made(self, optimizer: Any, *_: Any) -> None:
        self.optimizers.append(optimizer)
        self.mark_site("optimizer")

    def _distribution_made(self, distribution: Any, *_: Any) -> None:
        if "validation" not in self.facts.settings and distribution._validate_args:
            self.facts.settings.append("validation")
            self.mark_site("validation")

    def _time_loading(self, loader_class: Any) -> None:
        start, timed = loader_class.__iter__, set()

        def stopwatch(function: Any) -> Any:
            def timed_function(*args: Any) -> Any:
                began = time.perf_counter()
                try:
                    return function(*args)
                finally:
                    self._loading += time.perf_counter() - began

            return timed_function

        def iterate(loader: Any) -> Any:
            self._loaders[id(loader)] = (loader, self._loaders.get(id(loader), (None, 0))[1] + 1)
            batches = stopwatch(start)(loader)
            if type(batches) not in timed:
                timed.add(type(batches))
                type(batches).__next__ = stopwatch(type(batches).__next__)
            return batches

        loader_class.__iter__ = iterate

    def _collection(self, phase: str, _: object) -> None:
        if phase == "start":
            self._collection_began = time.perf_counter()
        else:
            self._collecting += time.perf_counter() - self._collection_began


def _autocasts(torch: Any, device: str) -> bool:
    return bool(torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device))


def _allows_tf32(torch: Any) -> bool:
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32)
    except RuntimeError:  # it was set in the newer way, which the older refuses to read
        return True


def _fast_types(torch: Any, device: str) -> list[str]:
    if device == "cuda":
        return ["bfloat16", "tf32"] if torch.cuda.get_device_capability()[0] >= 8 else []
    with open("/proc/cpuinfo") as file:  # avx512_bf16, amx_bf16, or Arm's bf16
        return ["bfloat16"] if device != "cpu" or "bf16" in file.read() else []


def _has_denormals(tensors: Iterable[Any]) -> bool:
    torch = sys.modules["torch"]
    for tensor in tensors:
        if tensor.is_cpu and tensor.is_floating_point() and tensor.is_contiguous():
            sizes = tensor.detach().view(-1)[:4096].abs()
            small = (sizes > 0) & (sizes < torch.finfo(tensor.dtype).tiny)
            if small.float().mean() > _DENORMAL_SHARE:
                return True
    return False


def _describe_optimizer(torch: Any, optimizer: Any) -> dict[str, Any]:
    own = next(c for c in type(optimizer).__mro__ if c.__module__.startswith("torch.optim"))
    group = optimizer.param_groups[0]
    modes = [mode for mode in ("fused", "foreach") if mode in inspect.signature(own).parameters]
    mode = next((mode for mode in modes if group.get(mode)), None)
    if not mode and group.get("foreach") is None and any(w.is_cuda for w in group["params"]):
        mode = "foreach"  # torch's default there
    return {"name": own.__name__, "modes": modes, "mode": mode}


def _describe_loader(torch: Any, loader: Any, passes: int) -> dict[str, Any]:
    return {
        "workers": loader.num_workers,
        "persistent": loader.persistent_workers,
        "pinned": loader.pin_memory,
        "stream": isinstance(loader.dataset, torch.utils.data.IterableDataset),
        "passes": passes,
    }
