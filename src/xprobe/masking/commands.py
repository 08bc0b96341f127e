"""Masks a command word by word, and so also the commands that are written inside text."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from xprobe.masking.names import is_secret, looks_random
from xprobe.masking.patterns import MASK, TOKEN_PREFIXES, mask_patterns

# Text that this does not match needs no closer look, unless it is a command. DuckDB reads it too.
MAY_HOLD_SECRET = (
    r"(?i:pass|pw|secret|token|key|auth|cred|cookie|bearer|jwt|sig|_pat\b|identified|login|hooks)"
    rf"|@| -[aPpUuw]|\b(?:{TOKEN_PREFIXES})"
)
_MAY_HOLD_SECRET = re.compile(MAY_HOLD_SECRET)
# These options take a password only for these programs: elsewhere `-p` is as likely a port.
# In the first table the value is in the same word as the option, and in the second it is the next.
_JOINED = {r"mysql\w*|mariadb[\w-]*|7z[ar]?|sshpass": "-p"}
_SEPARATE = {
    r"sshpass|mongo\w*|login": "-p",
    r"(?:redis|valkey|keydb)-(?:cli|benchmark)": "-a",
    r"sqlcmd|mosquitto_\w+|ipmitool|zip|unzip": "-P",
    r"ldap\w+": "-w",
}
_PROGRAMS = re.compile("|".join([*_JOINED, *_SEPARATE, "curl", "wandb"]))
_CURL_LOGIN = re.compile(r"-[a-zA-Z]{0,4}[uU]|--(?:proxy-)?user(?!-)")
_OPTION = re.compile(r"--[\w.-]*(?:=.*)?|-[a-zA-Z]|-[a-z][a-z_.-]*(?:=.*)?", re.DOTALL)
_ASSIGNMENT = re.compile(r"([\w.+-]+)=(.*)", re.DOTALL)
_SHELL_WORD = re.compile(
    r"""(?:"(?:\\.|[^"\\])*"|'[^']*+'|\\.|[^\s;|&]|(?<!\*)[;|&](?=\w))+|[;|&]+"""
)
_SHELL_OPERATORS = (";", "|", "&", "&&", "||")
_DEEPEST_QUOTING = 5


def mask_command(words: Sequence[str]) -> list[str]:
    """Returns a command's words with their secrets masked."""
    return _mask_words(words, is_command=True, depth=0)


def mask_text(text: str, is_command: bool = False) -> str:
    """Returns text with its secrets masked.

    Outside a command, a name as vague as `key` or `token` is not enough to mask its value.
    """
    if is_command or _MAY_HOLD_SECRET.search(text):
        return _mask_text(text, is_command, depth=0)
    return text


def mask_json(value: Any, name: str = "") -> Any:
    """Masks every string in a JSON value. `name` is the field that holds the value."""
    is_command = name.lower() in ("command", "cmd", "cmdline", "argv")
    if isinstance(value, dict):
        return {mask_text(key): mask_json(item, key) for key, item in value.items()}
    if isinstance(value, list):
        items = [mask_json(item, name) for item in value]
        are_words = all(isinstance(item, str) for item in items)
        return _mask_words(items, is_command, depth=0) if are_words else items
    if isinstance(value, str):
        return MASK if is_secret(name, value, name.isupper()) else mask_text(value, is_command)
    return value


def _mask_text(text: str, is_command: bool, depth: int) -> str:
    """Masks text by patterns and then as shell words, keeping its spaces and quotes if it can.

    A quoted word may be a command itself, as after `sh -c`. `depth` counts such levels.
    """
    text = mask_patterns(text, is_command)
    found = list(_SHELL_WORD.finditer(text))
    words = [_unquoted(match[0]) for match in found]
    if words == [text] or depth == _DEEPEST_QUOTING:
        return text
    pieces, done = [], 0
    masked_words = _mask_words(words, is_command, depth + 1)
    for match, word, masked in zip(found, words, masked_words, strict=True):
        if masked != word:
            written = match[0].replace(word, masked, 1) if word in match[0] else shlex.quote(masked)
            pieces += [text[done : match.start()], written]
            done = match.end()
    return "".join([*pieces, text[done:]])


def _unquoted(word: str) -> str:
    if re.search(r"""["'\\]""", word):
        with suppress(ValueError):
            return " ".join(shlex.split(word))
    return word


def _mask_words(words: Sequence[str], is_command: bool, depth: int) -> list[str]:
    """Masks each word in the light of the word before it, and of the program that it is for."""
    masked: list[str] = []
    program = before = ""
    for word in words:
        if word in _SHELL_OPERATORS:
            program = ""
            masked.append(word)
        elif _is_secret_after(before, word, program, is_command) or (
            # An option may take several keys.
            masked[-1:] == [MASK] and not word.startswith("-") and looks_random(word)
        ):
            masked.append(MASK)
            # What follows sshpass's password is another program, with a `-p` of its own.
            if program == "sshpass":
                program = ""
        else:
            masked.append(_mask_word(before, word, program, is_command, depth))
            if _PROGRAMS.fullmatch(name := word.rpartition("/")[2]) and program != "wandb":
                program = name
        before = word
    return masked


def _is_secret_after(before: str, word: str, program: str, is_command: bool) -> bool:
    """Says whether the word before shows that the whole of `word` is a secret."""
    if _OPTION.fullmatch(word):
        return False
    if before == _option_of(program, _SEPARATE) or (program, before) == ("wandb", "login"):
        return is_secret("password", word, is_argument=True)
    if re.fullmatch(r"--?[\w.-]+", before):
        return is_secret(before, word, is_argument=True)
    # A setting's name may stand bare, as in `config set requirepass X` or in a process's title.
    is_setting = re.fullmatch(r"AUTH|requirepass|masterauth|\w+[_.](?:key|token|password)", before)
    return is_command and bool(is_setting) and is_secret(before, word, is_argument=before == "AUTH")


def _mask_word(before: str, word: str, program: str, is_command: bool, depth: int) -> str:
    """Masks the secrets inside one word, such as `-pSECRET` or `TOKEN=SECRET`."""
    option = _option_of(program, _JOINED)
    if option and word.startswith(option) and word != option:
        return option + MASK
    if program == "curl" and (_CURL_LOGIN.fullmatch(before) or _CURL_LOGIN.match(word)):
        return re.sub(r"(?s):.+", ":" + MASK, word)
    if before in ("-passin", "-passout") and word.startswith("pass:"):
        return "pass:" + MASK
    if is_command and re.fullmatch("[A-Za-z0-9]{32,}", word) and _has_both_cases(word):
        return MASK if looks_random(word) else word
    # The value in `NAME=VALUE` may hold spaces and quotes, and is masked whole. But after `sh -c` a
    # command may follow the value, and in a connection string another setting may.
    if (assignment := _ASSIGNMENT.fullmatch(word)) and not re.fullmatch("-[a-z]*c", before):
        name, value = assignment.groups()
        is_alone = name.startswith("-") or not re.search(r"[\s;&,][\w.-]+=", value)
        if is_alone and is_secret(name, value, is_command or name.startswith("-")):
            return f"{name}={MASK}"
    return _mask_text(word, is_command, depth)


def _option_of(program: str, options: dict[str, str]) -> str | None:
    """Returns the option with which a program takes a password, if the table has one."""
    for programs, option in options.items():
        if re.fullmatch(programs, program):
            return option
    return None


def _has_both_cases(word: str) -> bool:
    """Says whether a word mixes capitals and small letters, which a hash or a commit does not."""
    return not word.islower() and not word.isupper()
