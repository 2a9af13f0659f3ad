"""Has a multiprocessing child record itself, however it is started.

The order travels inside the Process object, so the child's environment and sys.path stay as they
are, and other children are left alone.
"""

import contextlib
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from hotstep.record.classify.roles import Role, mark
from hotstep.record.messages import say
from hotstep.record.patches import Patch, Target
from hotstep.record.processes import shadowing


@contextlib.contextmanager
def ordered(process: Any, module: str, plan: dict[str, Any]) -> Iterator[None]:
    """Around `process.start()`. The child runs `module.begin_in_child(process, plan)` first, and
    last what that returns, with its exit status."""
    patch = Patch(Target.PROCESS_BOOTSTRAP, lambda _: _Bootstrap(process, module, plan), process)
    try:
        yield
    finally:
        patch.undo()


def target_of(process: Any) -> str:
    target = getattr(process, "_target", None)
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', '')}"


class _Bootstrap:
    # Outside BaseProcess._bootstrap, so that it shows in none of the child's tracebacks.

    def __init__(self, process: Any, module: str, plan: dict[str, Any]) -> None:
        self._process, self._module, self._plan = process, module, plan
        self._folder = shadowing.folder

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        del self._process._bootstrap
        finish, status = self._begin(), 1
        try:
            status = self._process._bootstrap(*arguments, **keywords)
        finally:
            _finish(finish, status)
        return status

    def _begin(self) -> Callable[[int], None] | None:
        try:
            if self._folder:
                shadowing.set_aside_shadowed(self._folder)
            with shadowing.real_modules():
                begin = import_module(self._module).begin_in_child
            return begin(self._process, self._plan)  # type: ignore[no-any-return]
        except Exception as error:
            say(f"{self._process.name} is not recorded: {error}")
            return None


def _finish(finish: Callable[[int], None] | None, status: int) -> None:
    try:
        if finish:
            finish(status)
    except KeyboardInterrupt:
        pass  # the process is ending anyway, and its status stands
    except Exception as error:
        say(f"a process's profile is lost, after a fault in hotstep ({error!r}); please report it")


mark(_Bootstrap.__call__, Role.ENTRANCE)
