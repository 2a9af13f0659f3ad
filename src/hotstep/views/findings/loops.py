"""Finds a loop's first line in the source that a profile keeps, which has gaps."""

import re

_LOOP = re.compile(r"(?:async\s+)?(?:for|while)\b")
_FOR = re.compile(r"\bfor\s+(.+?)\s+in\s+(.*)")
_FURTHEST = 300


def loop_header(source: dict[int, str], line: int, gaps: int = 0) -> int | None:
    """The innermost loop or comprehension around `line`, with at most `gaps` lines missing."""
    text = source.get(line)
    if text is None:
        return None
    if _LOOP.match(text.lstrip()) or _FOR.search(text.partition("#")[0]):
        return line
    indent = _indent(text)
    for number in range(line - 1, max(line - _FURTHEST, 0), -1):
        if (text := source.get(number)) is None:
            if (gaps := gaps - 1) < 0:
                return None  # the line that is missing may be the one
            continue
        code = text.strip()
        if code and not code.startswith(("#", ")", "]")) and _indent(text) < indent:
            if _LOOP.match(code):
                return number
            if code.startswith(("def ", "async def ", "class ")):
                return None
            indent = _indent(text)
    return None


def goes_over_data(header: str | None, body: list[str]) -> bool:
    """Whether each turn takes its own piece of something, and does not just repeat the work."""
    index = r"[a-z]\w*"
    if header is not None:
        if not (loop := _FOR.search(header)):
            return False
        if not re.match(r"(\w+\()?t?range\(", loop[2]):
            return True
        index = re.escape(loop[1])
    return any(re.search(rf"\w\[([^\]]*[, ])?{index}\s*[],:]", text) for text in body)


def _indent(text: str) -> int:
    text = text.expandtabs()
    return len(text) - len(text.lstrip())
