"""Takes off what a web page, a notebook, a terminal or a launcher wrapped around printed text."""

import html
import json
import re
from collections.abc import Iterator
from typing import Any

from hotstep.formats.limits import MEGABYTE

_LARGEST_PAGE = 32 * MEGABYTE  # beyond this a text is a program's raw output
_MOST_MARKUP = 1_000_000

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_HTML_SIGN = re.compile(r"<br ?/?>|</(?:pre|p|div|code|td|span|body)>|&(?:nbsp|lt|quot);", re.I)
_BREAKS = "br|p|div|pre|tr|li|h[1-6]|table|blockquote|details|summary|title"
_CELLS = "td|th"
_INLINE = (
    "html|head|body|meta|link|span|code|a|b|i|u|em|strong|tt|font|samp|kbd|small|sub|sup|ul|ol"
    "|thead|tbody|img|hr|section|article|main|nav|header|footer|wbr"
)
# By name, and with attributes that have values, since <module> and <code object ...> are no tags.
_TAG = re.compile(
    rf"</?(?:({_BREAKS})|({_CELLS})|{_INLINE})"
    r"""(?:\s++[\w:-]++=(?:"[^"<]*+"|'[^'<]*+'|[^\s<>"']++))*+\s*+/?>""",
    re.I,
)
_HIDDEN = re.compile(r"<(script|style)\b[^<>]*+>[^<]*+</\1>", re.I)
_BETWEEN_CELLS = re.compile(r"(</t[dh]>)\s++(?=<t[dh])", re.I)
_TYPOGRAPHY = {"\xa0": " ", "\u202f": " ", "\u200b": "", "\0": "", "“": '"', "”": '"'}
_TYPOGRAPHY |= {"‘": "'", "’": "'", "…": "..."}
_RANK = re.compile(r"^\[(?:rank|default) ?[0-9]+\]:", re.M)


def plain_text(text: str) -> str:
    if len(text) > _LARGEST_PAGE:
        return text
    if text.lstrip().startswith("{") and '"cells"' in text[:4096]:
        text = _notebook_outputs(text)
    if "\x1b" in text:
        text = _TERMINAL_CODE.sub("", text)
    if 0 < text.count("<") + text.count("&") <= _MOST_MARKUP and _HTML_SIGN.search(text):
        text = _BETWEEN_CELLS.sub(r"\1", _HIDDEN.sub("", text))
        text = html.unescape(_TAG.sub(_in_place_of_tag, text))
    for fancy, plain in _TYPOGRAPHY.items():
        text = text.replace(fancy, plain)
    return _grouped_by_rank(text)


def _in_place_of_tag(tag: re.Match[str]) -> str:
    ends_line = tag.string.startswith("\n", tag.end())
    return "\n" if tag[1] and not ends_line else "  " if tag[2] else ""


def _notebook_outputs(text: str) -> str:
    try:
        return "\n".join(_printed(json.loads(text)["cells"]))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return text


def _printed(cells: Any) -> Iterator[str]:
    for cell in cells:
        if cell.get("cell_type") == "markdown":
            yield "".join(cell.get("source", ""))
        for output in cell.get("outputs", ()):
            yield "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
            yield "\n".join(output.get("traceback", ()))


def _grouped_by_rank(text: str) -> str:
    """Ranks that print at once have their lines mixed. This keeps each rank's lines together."""
    if "]:" not in text or len(set(_RANK.findall(text))) < 2:
        return text
    ranks: dict[str, list[str]] = {}
    rank = ""
    for line in text.split("\n"):
        # A line with no tag goes on from the one before.
        rank = tag[0] if (tag := _RANK.match(line)) else rank
        ranks.setdefault(rank, []).append(line)
    return "\n".join(line for lines in ranks.values() for line in lines)
