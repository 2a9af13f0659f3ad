"""The `time` module as it was before the program could patch it, as mock and freezegun do."""

import time as _module
from types import SimpleNamespace
from typing import TYPE_CHECKING

__all__ = ["time"]

if TYPE_CHECKING:
    import time
else:
    # Not globals of ours: freezegun replaces those too, in every module.
    time = SimpleNamespace(**vars(_module))
