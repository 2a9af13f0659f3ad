"""Mends the invalid JSON that torch has written, one event at a time."""

import re

from hotstep.formats.encoding import decode

# torch wrote strings as they were, so only what follows a quote tells whether it ends one.
_AFTER_VALUE = r'\s*(?:,\s*"[^"\n]{1,80}"\s*:|,?\s*\}\s*(?:\Z|[,}]))'
_AFTER_ITEM = r'\s*(?:,\s*["\[]|\]\s*[,\]}])'
_STRING = re.compile(
    rf'(?P<key>"[^"\n]{{0,80}}"\s*:)(?:\s*"(?P<value>.*?)(?:"(?={_AFTER_VALUE})|\Z))?'
    rf'|"(?P<item>.*?)(?:"(?={_AFTER_ITEM})|\Z)'
    r"|(?P<number>-?\b(?i:nan|inf(?:inity)?)\b)"
    r"|(?P<comma>,(?=\s*[,}\]]))",
    re.DOTALL,
)
_NO_VALUE = re.compile(r"\s*[,}]")
_ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_NEEDS_ESCAPE = re.compile(rf'{_ESCAPE.pattern}|["\x00-\x1f]')
_CONTROL = re.compile(r"[\x00-\x1f]")


def repair(event: bytes) -> tuple[bytes, set[str]]:
    """The event as it was meant, if that is certain, and what was wrong with it."""
    faults: set[str] = set()
    try:
        text = event.decode()
    except UnicodeError:
        faults.add("bytes that are not UTF-8")
        text = decode(event, "utf-8")

    def mend(match: re.Match[str]) -> str:
        if match["item"] is not None:
            return _quoted(match["item"], faults)
        if match["value"] is not None:
            return match["key"] + _quoted(match["value"], faults)
        if match["key"] and not _NO_VALUE.match(text, match.end()):
            return match[0]
        if match["comma"]:
            faults.add("stray commas")
            return ""
        faults.add("missing or endless numbers")
        return (match["key"] or "") + "null"

    return _STRING.sub(mend, text).encode(), faults


def _quoted(text: str, faults: set[str]) -> str:
    bare = _ESCAPE.sub("", text)
    if "\\" in bare:
        # One invalid escape shows that none was meant, as in C:\Users\new.
        faults.add("unescaped backslashes")
        text, bare = text.replace("\\", "\\\\"), text
    elif _SURROGATE.search(text):
        faults.add("bytes that are not UTF-8")
        text = _SURROGATE.sub("\ufffd", text)
    if '"' in bare:
        faults.add("unescaped quotes")
    if _CONTROL.search(bare):
        faults.add("control characters")
    return (
        '"' + _NEEDS_ESCAPE.sub(lambda m: m[0] if m[0][1:] else f"\\u{ord(m[0]):04x}", text) + '"'
    )
