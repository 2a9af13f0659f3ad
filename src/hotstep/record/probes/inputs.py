"""What the operators' inputs cannot show: torch's switches, and the padding in a model's masks.

The collector itself looks at operators' inputs; see native/looks.h.
"""

import os
import sys
from dataclasses import replace
from typing import Any

from hotstep.model.run import Switches
from hotstep.record.classify.errors import ignoring
from hotstep.record.probes import masks
from hotstep.record.probes.probe import Probe, ProbeContext
from hotstep.record.spool.records import MaskSeen

_BLOCKING_VARIABLES = ("CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING")
_MOST_MASKS, _MOST_HELD = 256, 8


def create(context: ProbeContext) -> Probe:
    return _Inputs(context)


class _Thinning:
    """Says yes to each of the first calls, and then at intervals that grow."""

    def __init__(self, growth: float) -> None:
        self._growth, self._calls, self._next = growth, 0, 1

    def is_due(self) -> bool:
        self._calls += 1
        if self._calls < self._next:
            return False
        self._next = int(self._calls * self._growth) + 1
        return True


class _Inputs(Probe):
    def __init__(self, context: ProbeContext) -> None:
        super().__init__(context)
        self._forward, self._backward, self._masks = _Thinning(2), _Thinning(2), _Thinning(1.1)
        self._switches: Switches | None = None
        self._masks_seen = 0
        self._on_device: list[tuple[str, str, Any]] = []

    def module_enters(self, arguments: tuple[Any, ...]) -> None:
        if self._forward.is_due():
            self._read_switches()
        if self._masks_seen >= _MOST_MASKS or not self._masks.is_due():
            return
        module = masks.class_name(arguments[0])
        for name, mask in masks.given_to(arguments):
            if masks.is_on_cpu(mask):
                self._count(module, name, mask)
            elif len(self._on_device) < _MOST_HELD:  # reading it now would wait for the device
                self._on_device.append((module, name, mask))

    def backward_begins(self, arguments: tuple[Any, ...]) -> None:
        if self._backward.is_due():  # anomaly detection may be on around this alone
            self._read_switches()

    def stop(self, error: BaseException | None) -> None:
        if self._switches is None:
            self._read_switches()
        held, self._on_device = self._on_device, []
        # After an error the device may be lost, or stuck in a collective.
        for module, name, mask in held if error is None or type(error) is SystemExit else ():
            with ignoring(RuntimeError):
                self._count(module, name, masks.copied_to_cpu(mask))

    def abandon(self) -> None:
        self._masks_seen = _MOST_MASKS

    def _count(self, module: str, name: str, mask: Any) -> None:
        if found := masks.lengths(name, mask):
            width, lengths = found
            self._masks_seen += 1
            self.journal.write(
                MaskSeen(module, name, len(lengths), width, sum(lengths), max(lengths))
            )

    def _read_switches(self) -> None:
        now, before = _switches(), self._switches
        if before and before.anomaly_detection:
            now = replace(now, anomaly_detection=True)
        if now != before:
            self._switches = now
            self.journal.keep(now)


def _switches() -> Switches:
    native = sys.modules["torch"]._C
    distribution = getattr(sys.modules.get("torch.distributions"), "Distribution", object)
    # Where both ways to ask exist, the older one can warn or raise.
    if precision := getattr(native, "_get_fp32_precision_getter", None):
        products, convolutions = (precision("cuda", kind) == "tf32" for kind in ("matmul", "conv"))
    else:
        products, convolutions = native._get_cublas_allow_tf32(), native._get_cudnn_allow_tf32()
    validates = vars(distribution).get("_validate_args")
    return Switches(
        anomaly_detection=native.is_anomaly_enabled(),
        validate_args=validates if type(validates) is bool else None,
        deterministic=native._get_deterministic_algorithms(),
        launch_blocking=any(os.environ.get(name) == "1" for name in _BLOCKING_VARIABLES),
        tf32_products=products,
        tf32_convolutions=convolutions,
        cudnn_benchmark=native._get_cudnn_benchmark(),
    )
