"""Decides from the name of an option, variable or field whether its value is a secret."""

import re
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise


class _Secrecy(Enum):
    """Ranks how strongly a name suggests that its value is a secret."""

    NONE = auto()
    # The value of a name such as `token_budget` is a secret only if it looks like one.
    POSSIBLE = auto()
    # The value of `token` is a secret on a command line. Elsewhere it is as often a word of a text.
    LIKELY = auto()
    # The value of `password` or `api_key` is always a secret.
    CERTAIN = auto()


def _one_of(words: str) -> str:
    return "(?:" + "|".join(words.split()) + ")"


# These are matched against a name in lower case, with `_` between its words.
_GRANTS_ACCESS = _one_of(
    "api access secret private auth oauth bearer refresh session account admin app client deploy "
    "encryption license master service shared signing subscription hf hub github gitlab wandb"
)
_CERTAIN = _one_of(
    "passwords? passwd passphrase secrets? credentials? authorization requirepass masterauth "
    f"(?:ssh|store|key|db|user|root|admin)pass passcode _pwd {_GRANTS_ACCESS}_?(?:key|token)s?"
)
_LIKELY = (
    rf"(?:token|(?<![a-z]){_one_of('key pass pw pwd auth pat jwt cookie creds signature sig')})"
)
# Before `token`, `key` or `pass`, these words show that it has another meaning.
_OTHER_MEANING = _one_of(
    "bos eos pad unk sep cls mask stop start end first last next special image per max min "
    "sort cache primary foreign partition group input output label text json column metric "
    "routing public forward backward"
)
# At the end of a name, these words show that the value only describes a secret.
_DESCRIBES = _one_of(
    "file path dir name id size len length type mode method format env stdin url policy timeout"
)
_HARMLESS = re.compile(
    rf"^(?:no|ask|skip)_|_{_DESCRIBES}$|(?<![a-z]){_OTHER_MEANING}_(?:token|key|pass)$"
)
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These values are no secrets: nothing, a switch, or a variable or command that the shell fills in.
_NO_SECRET = re.compile(
    r"|(?i:true|false|yes|no|on|off|none|null)|\$[A-Z_]+|\$\{\w+\}|\$\(.*", re.DOTALL
)
_NUMBER_OR_FILE = re.compile(r"[0-9.]{1,5}|[\w./~-]+\.(?:pem|key|crt|json|txt)|(?:/[a-z_.-]+)+")


def is_secret(name: str, value: str, is_argument: bool) -> bool:
    """Says whether a named value is a secret. `is_argument` means in a command line or a URL."""
    secrecy = _secrecy(name)
    if secrecy is _Secrecy.NONE or _NO_SECRET.fullmatch(value):
        return False
    if secrecy is _Secrecy.CERTAIN:
        return True
    if secrecy is _Secrecy.LIKELY and is_argument:
        return not _NUMBER_OR_FILE.fullmatch(value)
    # A program's own `key` is mostly that of a cache or a table, and may well look random.
    return name != "key" and looks_random(value)


def is_secret_value(name: str, value: str) -> bool:
    """Says whether what `--value` read is a secret, given its name or its expression.

    The user picked it out, so a name such as `token` is enough. A `key` is mostly that of a table.
    """
    return is_secret(name, value, is_argument=not name.lower().rstrip("\"'])").endswith("key"))


def may_name_secret(name: str) -> bool:
    return _secrecy(name) is not _Secrecy.NONE


def looks_random(value: str, shortest: int = 12) -> bool:
    """Says whether a value switches between digits, capitals and small letters unlike a word."""
    if len(value) < shortest or not re.fullmatch(r"[\w+/=.~-]+", value):
        return False
    kinds = [(char.isdigit(), char.isupper()) for char in value if char.isalnum()]
    changes = sum(before != after for before, after in pairwise(kinds))
    return changes >= len(value) / 4 and any(is_digit for is_digit, _ in kinds)


@lru_cache(maxsize=4096)
def _secrecy(name: str) -> _Secrecy:
    words = "_".join(_WORDS.findall(name)).lower()
    if _HARMLESS.search(words) or name == "PWD":
        return _Secrecy.NONE
    if words == "pwd" or re.search(rf"{_CERTAIN}(?![a-z])", words):
        return _Secrecy.CERTAIN
    if re.search(rf"{_LIKELY}$", words):
        return _Secrecy.LIKELY
    if re.search(rf"{_LIKELY}s?(?![a-z])", words):
        return _Secrecy.POSSIBLE
    return _Secrecy.NONE
