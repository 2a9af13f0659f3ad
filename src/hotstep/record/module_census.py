"""Learns who owns each module that runs, while the modules are still alive."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from hotstep.record.real_time import time

# Wrappers that stand for the module inside them, by class and attribute.
_WRAPPERS = {
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "OptimizedModule": "_orig_mod",
    "ActivationWrapper": "_checkpoint_wrapped_module",
}
_FREE_SEARCHES = 10
_SEARCH_SHARE = 0.01  # of the run's time, for any more
_DEAD_MODELS_KEPT = 32  # of one class; further ones share their rows


class Known:
    """What is known of one module. It holds no strong reference to anything of the program's."""

    def __init__(self, module: Any) -> None:
        self.reference = weakref.ref(module)
        self.class_name = _class_name(module)
        self.children: dict[str, Known] = {}
        self.owners: list[Known] = []
        self.parameters: dict[int, int] = {}  # its own, by identity
        self.wrapped: Known | None = None
        self.number: int | None = None  # once it has run
        self.calls = 0
        self._weighted: bool | None = None

    def family(self) -> list["Known"]:
        """Itself and its descendants, each once."""
        found = [self]
        seen = {self}
        for member in found:
            fresh = [
                child for child in dict.fromkeys(member.children.values()) if child not in seen
            ]
            seen.update(fresh)
            found += fresh
        return found

    @property
    def has_parameters(self) -> bool:
        if self._weighted is None:
            self._weighted = any(member.parameters for member in self.family())
        return self._weighted


class ModuleCensus:
    def __init__(self, instances: Callable[[type], list[Any]]) -> None:
        self._instances = instances
        self._alive: dict[int, Known] = {}
        self._roots_by_class: dict[str, list[Known]] = {}
        self._searches = 0
        self._next_search = 0.0
        self.ran: list[Known] = []  # by number

    def identify(self, module: Any) -> Known:
        known = self._find(module) or self._reuse(module) or self._meet(module)
        if known.number is None:
            known.number = len(self.ran)
            self.ran.append(known)
            if not known.owners:
                self._roots_by_class.setdefault(known.class_name, []).append(known)
        return known

    def refresh(self, known: Known, module: Any) -> None:
        """Called at each outermost call. Weights may have been tied, or made lazily, since."""
        known.calls += 1
        if known.calls <= 2:
            self._describe([module])

    def search(self) -> None:
        """Looks at every module there is: an owner that never runs can be found no other way."""
        started = time.perf_counter()
        self._alive = {
            key: known for key, known in self._alive.items() if known.reference() is not None
        }
        self._describe(self._instances(sys.modules["torch"].nn.Module))
        ended = time.perf_counter()
        self._searches += 1
        self._next_search = ended + (ended - started) / _SEARCH_SHARE

    def _find(self, module: Any) -> Known | None:
        known = self._alive.get(id(module))
        return known if known and known.reference() is module else None

    def _meet(self, module: Any) -> Known:
        if self._searches < _FREE_SEARCHES or time.perf_counter() > self._next_search:
            self.search()
        return self._find(module) or self._describe([module])[0]

    def _reuse(self, module: Any) -> Known | None:
        """A module that is made anew for each call, like `nn.MSELoss()(a, b)`, keeps one row."""
        same_class = self._roots_by_class.get(_class_name(module), [])
        dead = [known for known in same_class if known.reference() is None and not known.owners]
        children = {name: self._find(child) for name, child in _children(module).items()}
        for known in dead:
            is_slice = bool(children) and children == known.children
            is_plain = not known.has_parameters and children.keys() == known.children.keys()
            if is_slice or (is_plain and not vars(module).get("_parameters")):
                return self._rebind(known, module)
        if dead and (len(dead) >= _DEAD_MODELS_KEPT or vars(module).get("_is_replica")):
            return self._rebind(dead[-1], module)
        return None

    def _rebind(self, known: Known, module: Any) -> Known:
        known.reference = weakref.ref(module)
        self._alive[id(module)] = known
        for name, child in _children(module).items():
            if name in known.children and not self._find(child):
                self._rebind(known.children[name], child)
        return known

    def _describe(self, modules: list[Any]) -> list[Known]:
        described: dict[Known, Any] = {}
        modules = list(modules)
        for module in modules:
            known = self._find(module) or Known(module)
            if known not in described:
                self._alive[id(module)], described[known] = known, module
                modules += _children(module).values()
        owners: dict[Known, list[Known]] = {}
        with sys.modules["torch"]._C.DisableTorchFunction():
            for known, module in described.items():
                children = _children(module).items()
                known.children = {name: self._alive[id(child)] for name, child in children}
                known.parameters = _parameters(module) or known.parameters
                known.wrapped = known.children.get(_wrapped_attribute(module))
                for child in known.children.values():
                    owners.setdefault(child, []).append(known)
        for child, found in owners.items():
            # A shared module keeps the owners that were not looked at.
            others = [owner for owner in child.owners if owner not in described]
            child.owners = found + [owner for owner in others if owner.reference() is not None]
        return list(described)


def _children(module: Any) -> dict[str, Any]:
    # Not named_children(), which a subclass can override and which drops second names.
    children = vars(module).get("_modules") or {}
    return {name: child for name, child in list(children.items()) if child is not None}


def _parameters(module: Any) -> dict[int, int]:
    parameters = list((vars(module).get("_parameters") or {}).items())
    return {id(tensor): int(tensor.numel()) for _, tensor in parameters if tensor is not None}


def _wrapped_attribute(module: Any) -> str:
    names = (base.__name__ for base in type(module).__mro__ if base.__module__.startswith("torch."))
    return next((_WRAPPERS[name] for name in names if name in _WRAPPERS), "")


def _class_name(module: Any) -> str:
    kind = type(module)
    if kind.__name__ == "RecursiveScriptModule" and "_c" in vars(module):
        return str(module.original_name)
    # fully_shard and parametrize give a module a new class, named after the old one.
    for prefix in ("FSDP", "Parametrized"):
        for base in kind.__bases__:
            if kind.__name__ == prefix + base.__name__:
                return base.__name__
    return kind.__name__
