"""Splits a selector into its fields, and quotes a name so that it makes one field."""

import re

from xprobe.selectors.matching import Pattern
from xprobe.text import close_names, did_you_mean

Fields = list[Pattern]

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"(?=:|\Z)', re.DOTALL)
# One colon separates fields. Two together belong to a name, as in C++.
SEPARATOR = re.compile(r"(?<!:):(?!:)")


class Malformed(Exception):
    """Says why a selector cannot be read. It suggests those `choices` that are close to `word`."""

    def __init__(self, reason: str, word: str = "", choices: list[str] | None = None) -> None:
        super().__init__(reason)
        self.hints = did_you_mean(close_names(word, choices)) if word and choices else []


def quote(name: str) -> str:
    """Returns a selector field that means exactly `name`, with quotes only if it needs them."""
    plain = name and not re.search(r'[*?"]|(?<!:):(?!:)|^:|:$|^\+|^symbol=|^\s|\s$', name)
    return name if plain else '"' + re.sub(r'(["\\])', r"\\\1", name) + '"'


def split_fields(text: str) -> tuple[str, Fields]:
    """Returns a selector's first word, and its other fields. A quoted field is literal."""
    head, _, rest = text.partition(":")
    takes_filters = head in ("nvtx", "cuda", "gpu")
    fields: Fields = []
    while rest:
        key = "domain=" if takes_filters and rest.startswith('domain="') else ""
        if rest.startswith('"', len(key)):
            quoted = _QUOTED.match(rest, len(key))
            if not quoted:
                raise Malformed("a field that starts with a double quote must end with one")
            fields.append(Pattern(key + re.sub(r'\\(["\\])', r"\1", quoted[1]), literal=True))
            end = quoted.end()
        else:
            # A regular expression takes the rest of the selector, colons included.
            is_regex = takes_filters and rest.startswith("name~")
            separator = None if is_regex else SEPARATOR.search(rest)
            end = separator.start() if separator else len(rest)
            fields.append(Pattern(rest[:end]))
        if rest[end:] == ":":
            raise Malformed("it ends in a colon")
        rest = rest[end + 1 :]
    return head, fields
