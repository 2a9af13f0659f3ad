"""Stands between the program and a library's function, for as long as a recording lasts."""

import functools
import os
from collections.abc import Callable
from typing import Any

from hotstep.record.roles import Role, mark


class Patch:
    """Calls of `owner.name` go to `instead(original, *arguments)`, in this process only."""

    def __init__(self, owner: object, name: str, instead: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        self._place, self._original = (owner, name), original
        self._instead: Callable[..., Any] | None = instead
        process = os.getpid()

        def patched(*arguments: Any, **keywords: Any) -> Any:
            if (current := self._instead) is None or os.getpid() != process:
                return original(*arguments, **keywords)
            return current(original, *arguments, **keywords)

        mark(patched, Role.GATEWAY)
        mark(instead, Role.GATEWAY)
        self._patched = functools.update_wrapper(patched, original)
        setattr(owner, name, patched)

    def undo(self) -> None:
        """If somebody has since patched over it, it stays and only passes calls on."""
        self._instead = None
        if getattr(*self._place) is self._patched:
            setattr(*self._place, self._original)
