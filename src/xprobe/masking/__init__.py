"""Hides tokens, keys and passwords in text that is made to be shared.

commands.py splits commands and text into words, patterns.py finds secrets within a piece of text,
and names.py decides for both whether a name's value is a secret.
"""

import shlex
from collections.abc import Sequence
from itertools import pairwise

from xprobe.masking.commands import MAY_HOLD_SECRET, mask_command, mask_json, mask_text
from xprobe.masking.names import is_secret_value
from xprobe.masking.patterns import MASK

__all__ = [
    "MASK",
    "MAY_HOLD_SECRET",
    "is_secret_value",
    "mask_command",
    "mask_json",
    "mask_text",
    "suggested_command",
]


_KEY_FLAGS = ("--key", "--to-key")


def suggested_command(words: Sequence[str], keep_secrets: bool = False) -> str:
    """Returns a command as a line for a shell. If it has masks, a comment at its end says so."""
    shown = list(words) if keep_secrets else mask_command(words)
    # Before `--`, the flags are xprobe's own, and a key is an expression and no secret.
    own = words[: words.index("--")] if "--" in words else words
    for index, (flag, word) in enumerate(pairwise(own), 1):
        if flag in _KEY_FLAGS or word.partition("=")[0] in _KEY_FLAGS:
            shown[index] = word
    line = shlex.join(shown)
    if MASK in line:
        line += f"  # Secrets are masked: replace each {MASK} before you run this."
    return line
