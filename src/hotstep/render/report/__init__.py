"""Writes a Page as one offline HTML file. Its script draws the numbers that it is given."""

import base64
import gzip
import hashlib
import json
import re
from dataclasses import replace
from html import escape
from importlib.resources import files

from hotstep.model.page import Page
from hotstep.render import terminal
from hotstep.render.cells import printable
from hotstep.render.report.packing import pack
from hotstep.version import __version__

# They share one scope, in this order.
_SCRIPTS = (
    *("elements", "units", "address", "cells", "table", "parts", "bars", "frames", "flame"),
    *("timeline", "scatter", "blocks", "main"),
)
_STYLES = ("colours", "layout", "table", "charts")


def html(page: Page) -> str:
    library = _read("vendor", "charts.min.js")
    script = "\n".join(_read("page", f"{name}.js") for name in _SCRIPTS)
    style = "\n".join(_read("page", f"{name}.css") for name in _STYLES)
    text = json.dumps(pack(page), separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    fields = {
        "policy": (
            f"default-src 'none'; script-src {_digest(library)} {_digest(script)};"
            f" style-src {_digest(style)}; img-src data:; base-uri 'none'; form-action 'none'"
        ),
        "title": escape(printable(page.summary.title)),
        "version": __version__,
        "summary": escape(terminal.render(replace(page.summary, commands=[]))),
        "licences": escape(_read("vendor", "LICENSES.txt")),
        "data": base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode(),
        "style": style,
        "library": library,
        "script": script,
    }
    # One pass, so that a field's own text is never taken for a field.
    return re.sub(r"\{\{(\w+)\}\}", lambda field: fields[field[1]], _read("page", "page.html"))


def _read(folder: str, name: str) -> str:
    return (files(__name__) / folder / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
