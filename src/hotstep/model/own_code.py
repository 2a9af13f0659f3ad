"""Tells the user's code from torch, the standard library and hotstep."""

import os
import re
import sys
from collections.abc import Iterable

from hotstep.model.torch_names import WRAPPER_FILE

_HOTSTEP = os.path.dirname(os.path.dirname(os.path.abspath(__file__))).replace("\\", "/") + "/"
_INSTALLED = re.compile(r"(?:^|/)(?:site|dist)-packages/")
_LIBRARY = re.compile(
    r"""
      (?:^|-packages/) (?:torch|functorch|torchgen|hotstep)/
    | (?:^|/) (?:lib(?:64)?/python\d\.\d+\w?|Lib)/ (?!(?:site|dist)-packages/)
    | ^< (?:frozen\ |built-in|eval_with_key|lambda>)
    | /torchinductor_[^/]*/
    | """
    + WRAPPER_FILE,
    re.VERBOSE,
)
# A source checkout of torch. Other projects have a `torch` folder too, so its parts are named.
_TORCH_CHECKOUT = re.compile(
    r"/torch/(?:nn/(?:modules|parallel)/|nn/functional\.py|autograd/|optim/|utils/data/|jit/|cuda/"
    r"|profiler/|_dynamo/|_inductor/|_functorch/|_ops\.py|_?tensor\.py|utils/_contextlib\.py)"
)
# Traces and tables cut the folder off the standard library's files. These names are more often
# somebody's script.
_STANDARD_NAMES = sys.stdlib_module_names - {"code", "profile", "trace", "parser", "this"}


def is_hotstep(file: str) -> bool:
    file = file.replace("\\", "/")
    return file.startswith(_HOTSTEP) or "-packages/hotstep/" in file


def is_installed(file: str) -> bool:
    """Own code may be a library's, such as transformers', and not the user's."""
    return bool(_INSTALLED.search(file.replace("\\", "/")))


class OwnCode:
    """`file in OwnCode(...)`. The profile may come from another machine, so no file is opened."""

    def __init__(self, library_roots: Iterable[str] = (), own: Iterable[str] = ()) -> None:
        self._library_roots = [_folder(root) for root in library_roots]
        self._own = [os.fspath(path) for path in own]

    def __contains__(self, file: str) -> bool:
        file = file.replace("\\", "/")
        if file in ("", "~") or is_hotstep(file) or self._is_library(file):
            return False
        return not self._own or any(_is_under(file, path) for path in self._own)

    def _is_library(self, file: str) -> bool:
        # The standard library's folder can hold site-packages, which is not part of it.
        if any(
            file.startswith(root) and not _INSTALLED.search(file[len(root) :])
            for root in self._library_roots
        ):
            return True
        if _LIBRARY.search(file) or (not self._library_roots and _TORCH_CHECKOUT.search(file)):
            return True
        return file.partition("/")[0].removesuffix(".py") in _STANDARD_NAMES


def _folder(path: str) -> str:
    return path.replace("\\", "/").rstrip("/") + "/"


def _is_under(file: str, path: str) -> bool:
    """A path that exists here means that place; any other is matched as part of the file's."""
    file = _folder(file)
    if file.startswith((_folder(os.path.abspath(path)), _folder(os.path.realpath(path)))):
        return True
    if os.path.exists(path) and not os.path.isabs(file) and os.path.exists(file[:-1]):
        return _folder(os.path.realpath(file)).startswith(_folder(os.path.realpath(path)))
    part = _folder(os.path.normpath(path))
    return file.startswith(part) or (not os.path.isabs(path) and f"/{part}" in file)
