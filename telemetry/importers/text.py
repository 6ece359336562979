"""Turns a stream of bytes into blocks of whole lines, without what was meant for a terminal."""

import codecs
import json
import re

MAX_LINE_LENGTH = 1 << 20  # In characters.
ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")


class RefusedError(Exception):
    """A file cannot be used. The message completes "cannot import FILE: "."""


class LineSplitter:
    """Decodes bytes into whole lines.

    A carriage return ends a line too, so that each frame of a progress bar is one.
    """

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None
        self._rest = ""

    def feed(self, data: bytes) -> str:
        """Returns the lines that these bytes complete."""
        if self._decoder is None:
            encoding = json.detect_encoding(data.lstrip(b"\0"))
            self._decoder = codecs.getincrementaldecoder(encoding)("replace")
        text = self._decoder.decode(data).replace("\0", "").replace("\b", "")
        text = text.replace("\xa0", " ")  # As when it was copied from a web page.
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        first, end = text.find("\n"), text.rfind("\n") + 1
        if len(self._rest) + (first if end else len(text)) > MAX_LINE_LENGTH:
            self._rest = ""
            raise RefusedError(f"it has a line of more than {MAX_LINE_LENGTH:,} characters")
        if not end:
            self._rest += text
            return ""
        block, self._rest = self._rest + text[:end], text[end:]
        return ESCAPES.sub("", block) if "\x1b" in block else block

    def rest(self) -> str:
        """Returns the last line, if no newline ended it."""
        block, self._rest = self._rest, ""
        return ESCAPES.sub("", block) + "\n" if block else ""
