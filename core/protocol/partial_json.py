"""Reads the start of a JSON text, as the client does while a tool's input streams."""

import re

from . import codec
from .codec import Json
from .errors import JSONError
from .records import UNSET

_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+)(?P<quote>")?
      | (?P<number>-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)
      | (?P<word>\b[tfn][a-z]*)
      | [][{},:]""",
    re.VERBOSE,
)
_WORDS = {"t": "true", "f": "false", "n": "null"}


def parse_partial(text: str) -> Json:
    """Return the value up to its last usable item, or `UNSET` if nothing is usable."""
    closers: list[str] = []
    end, tail, previous = 0, "", ""
    for token in _TOKEN.finditer(text):
        first = token[0][0]
        is_key = first == '"' and previous in "{," and closers[-1:] == ["}"]
        previous = first
        if is_key and not token["quote"]:
            break
        if is_key or first in ",:":
            continue
        end, tail = token.end(), ""
        if first in "{[":
            closers.append("}" if first == "{" else "]")
        elif first in "}]":
            del closers[-1:]
        elif token["word"]:
            tail = _WORDS[first][len(token[0]) :]
        elif token["string"] and not token["quote"]:
            tail = '"'
            break
    try:
        return codec.loads(text[:end] + tail + "".join(reversed(closers)))
    except JSONError:
        return UNSET
