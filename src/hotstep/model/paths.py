"""Paths as people read them."""

import os
import re

_IMPORT_ROOT = re.compile(r".*(?:(?:site|dist)-packages|lib(?:64)?/python\d\.\d+\w?)[/\\]")


def short_path(file: str) -> str:
    """A package's file as it is imported, and one under the current folder relative to that."""
    if root := _IMPORT_ROOT.match(file):
        return file[root.end() :]
    try:
        return file.removeprefix(os.path.join(os.getcwd(), "")) if os.getcwd() != "/" else file
    except OSError:  # the current folder has been deleted
        return file


def place(file: str | None, line: int | None) -> str | None:
    if not file:
        return None
    return f"{short_path(file)}:{line}" if line else short_path(file)
