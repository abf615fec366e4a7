"""Users' text stays text in a terminal: its control characters are shown, and never obeyed."""

import re
import sys
from typing import Any, TextIO

# All but tab and the ends of lines, and the marks that reverse the order of text.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")


def escaped(text: str) -> str:
    """The text with each control character as Python would write it."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class Escaping:
    """A stream that escapes what is written to it."""

    def __init__(self, stream: TextIO) -> None:
        self.unescaped = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped, name)

    def write(self, text: str) -> int:
        """A write may begin with a carriage return, as a line of progress does."""
        start = int(text[:1] == "\r")
        self.unescaped.write(text[:start] + escaped(text[start:]))
        return len(text)


def escape_output() -> None:
    """Cover all that this process prints, logs or warns of."""
    sys.stdout, sys.stderr = Escaping(sys.stdout), Escaping(sys.stderr)
