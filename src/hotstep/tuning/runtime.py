"""Helpers that are copied into launchers. Each imports what it needs, apart from `Any`."""

from typing import Any


def after_import(name: str, action: Any) -> None:
    """Calls action() once the script has imported a module, so that its own set-up comes first."""
    import sys

    class Finder:
        def find_spec(self, wanted: str, *where: Any) -> Any:
            if wanted != name:
                return None
            others = sys.meta_path[sys.meta_path.index(self) + 1 :]
            spec: Any = next(filter(None, (f.find_spec(name, *where) for f in others)), None)
            if spec and spec.loader:
                load = spec.loader.exec_module

                def load_then_act(module: Any) -> None:
                    load(module)
                    if module.__name__ == name and self in sys.meta_path:
                        sys.meta_path.remove(self)
                        action()

                spec.loader.exec_module = load_then_act
            return spec

    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, Finder())


def around_models(wrapper: Any) -> None:
    """Sends each call of an outermost module with weights to wrapper(call, model, args, kwargs)."""
    import threading

    import torch

    call, is_compiling = torch.nn.Module.__call__, torch.compiler.is_dynamo_compiling

    class State(threading.local):
        inside = False

    def outermost(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or state.inside or next(module.parameters(), None) is None:
            return call(module, *args, **kwargs)
        state.inside = True
        try:
            return wrapper(call, module, args, kwargs)
        finally:
            state.inside = False

    state = State()
    torch.nn.Module.__call__ = outermost
