"""Text as people save it: in any common encoding, with any line ends."""

import codecs

# UTF-32's marks come first, since they begin as UTF-16's do.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Without a mark, wide encodings show in which of each four bytes are mostly zero.
_ZEROS = {
    (False, True, False, True): "utf-16-le",
    (True, False, True, False): "utf-16-be",
    (False, True, True, True): "utf-32-le",
    (True, True, True, False): "utf-32-be",
}


def detect_encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    first, second, third, fourth = (
        2 * lane.count(0) > len(lane) for lane in (head[i:4096:4] for i in range(4))
    )
    return _ZEROS.get((first, second, third, fourth), "utf-8")


def decode(data: bytes, encoding: str) -> str:
    """The text, with every line end as a newline. What is not UTF-8 is taken as Windows-1252."""
    try:
        # Not final, so that a character cut in two at the end is dropped.
        text = codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeError:
        text = data.decode(encoding, "replace")
        if encoding == "utf-8" and not _has_wide_characters(text):
            text = data.decode("cp1252", "replace")
    if "\r" in text:
        # Two carriage returns come of translating line ends twice.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\ufeff", "")


def _has_wide_characters(text: str) -> bool:
    return len(text.encode("ascii", "ignore")) + text.count("\ufffd") < len(text)
