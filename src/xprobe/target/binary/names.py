"""Works out a symbol's name in C, C++ or Rust, and whether a selector refers to it."""

import re
from dataclasses import dataclass
from functools import cached_property

from xprobe.selectors import Selector
from xprobe.target.binary.demangler import demangle

# Compilers split a function (.cold, .part) or copy all of it with changes (the rest).
_SUFFIX = re.compile(
    r"(?:\.(?:cold|part|isra|constprop|lto_priv|llvm|localalias|specialized|__uniq)(?:\.\d+)?)+"
)
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"\$(u[0-9a-f]{2,5}|[A-Z]{1,2})\$")
_RUST_ESCAPES = dict(zip(("SP", "BP", "RF", "LT", "GT", "LP", "RP", "C"), "@*&<>(),", strict=True))
_OPERATOR = re.compile(r"\boperator(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?| [^(]*(?=\(|$))")
_QUALIFIERS = re.compile(r"(?: const| volatile| restrict| &&?)+")
# These parts of a demangled name do not appear literally in its mangled form.
_UNSPELLED = re.compile(
    r"\\x[0-9a-f]{2}|\(anonymous namespace\)|\{[^}]*\}?|'[^']*'?|\boperator\b.*|[<(@].*"
    r"|\bstd::(?:allocator|basic_\w+|string|[io]+stream)\b|\bstd\b|^.*\b(?:thunk to|function for) "
)


@dataclass(frozen=True)
class FunctionName:
    """Gives the spellings of one function's name.

    `symbol` is the ELF name. `version` is `@V` for an old version and `@@V` for the default one.
    """

    symbol: str
    version: str = ""

    @cached_property
    def suffix(self) -> str:
        """Returns what the compiler appended to the name, such as `.isra.0` or `.cold`."""
        return _trailing_match(_SUFFIX, self.symbol)

    @property
    def stem(self) -> str:
        """Returns the ELF name without the compiler's suffix."""
        return self.symbol.removesuffix(self.suffix)

    @property
    def is_cold_part(self) -> bool:
        return ".cold" in self.suffix

    @property
    def is_whole(self) -> bool:
        """Says whether this is a whole function, and not a part that was split off from one."""
        return not self.is_cold_part and ".part" not in self.suffix

    @property
    def is_variant(self) -> bool:
        """Says whether this is a compiler's copy or an old version, which may never be called."""
        return self.name != self.qualified

    @cached_property
    def signature(self) -> str:
        """Returns the demangled name, with its arguments."""
        return _demangle(self.stem)

    @cached_property
    def qualified(self) -> str:
        """Returns the signature without its return type and arguments."""
        return self.stem if self.signature == self.stem else _split_signature(self.signature)[0]

    @property
    def parameter_count(self) -> int | None:
        """Returns how many parameters a C++ symbol spells out, or None for any other symbol."""
        arguments = _without_qualifiers(_split_signature(self.signature)[1])[1:-1]
        if self.signature == self.qualified:
            return None
        return sum(each.strip() not in ("", "...") for each in _masked(arguments).split(","))

    @property
    def name(self) -> str:
        """Returns the name that the function's events have.

        A variant keeps its suffix or version, because it may call the other variants or be called
        by them.
        """
        old_version = "" if self.version.startswith("@@") else self.version
        return self.qualified + re.sub(r"\.(llvm|__uniq)\.\d+", "", self.suffix) + old_version

    def is_selected_by(self, selector: Selector) -> bool:
        if self.is_cold_part:
            return False
        if selector.signature is not None:
            spellings = {self.stem, self.signature, "".join(_split_signature(self.signature))}
            return self.is_whole and _without_spaces(selector.signature) in map(
                _without_spaces, spellings
            )
        wanted = selector.name
        if wanted.is_glob:
            # A glob over mangled names would catch every function that merely mentions the word.
            mangled = wanted.text.startswith(("_Z", "_R"))
            return self.is_whole and wanted.matches(self.stem if mangled else self.qualified)
        if wanted.text == self.symbol:
            return True
        version = self.version.lstrip("@")
        spellings = {self.name, f"{self.symbol}@{version}", f"{self.symbol}@@{version}"}
        if self.is_whole:
            spellings |= {self.stem, self.qualified, _without_template_arguments(self.qualified)}
        return _without_spaces(wanted.text) in map(_without_spaces, spellings)


def spelled_words(name: str) -> list[bytes]:
    """Returns words that a symbol must contain, mangled or not, to be called `name`."""
    if "(" in name.replace("(anonymous namespace)", ""):
        name = _split_signature(name)[0]
    words = re.findall(r"[A-Za-z0-9_]+", _UNSPELLED.sub(" ", name))
    if "*" in name or "?" in name:
        # A word beside a glob may be a piece of one that is not spelled out.
        abbreviated = "operator anonymous namespace allocator basic_string basic_iostream std"
        words = [word for word in words if word not in abbreviated]
    return [word.encode() for word in words]


def _without_spaces(text: str) -> str:
    return text.replace(" ", "")


def _trailing_match(run: re.Pattern[str], text: str) -> str:
    """Returns the match of `run` that ends the text, or "".

    A `$` in the pattern would take quadratic time: a long run elsewhere in the text would be tried
    again from each of its parts.
    """
    found = run.search(text)
    while found and found.end() < len(text):
        found = run.search(text, found.end())
    return found[0] if found else ""


def _without_qualifiers(text: str) -> str:
    return text.removesuffix(_trailing_match(_QUALIFIERS, text))


def _demangle(symbol: str) -> str:
    """Demangles a C++ or Rust symbol, without ABI tags or hashes. Others stay as they are."""
    text = demangle(symbol) if symbol.startswith(("_Z", "_R")) else None
    if text is None:
        return symbol
    if not _RUST_HASH.search(text):
        return re.sub(r"\[abi:\w+\]", "", text)
    # Rust's legacy scheme is the C++ one, with a hash and escaped punctuation.
    text = re.sub(r"(^|::)_\$", r"\1$", _RUST_HASH.sub("", text)).replace("..", "::")
    return _RUST_ESCAPE.sub(_unescaped, text)


def _unescaped(escape: re.Match[str]) -> str:
    """Returns the character that a Rust escape such as `$LT$` or `$u20$` stands for."""
    if escape[1][0] != "u":
        return _RUST_ESCAPES.get(escape[1], escape[0])
    character = chr(int(escape[1][1:], 16))
    return character if character.isprintable() else escape[0]


def _masked(text: str) -> str:
    """Replaces operators, and all text inside brackets, with as many underscores."""
    text = _OPERATOR.sub(lambda found: "_" * len(found[0]), text).replace("->", "__")
    pieces, depth = [], 0
    for piece in re.split(r"([<>(){}\[\]])", text):
        if piece in (">", ")", "}", "]") and depth > 0:
            depth -= 1
        pieces.append("_" * len(piece) if depth else piece)
        if piece in ("<", "(", "{", "["):
            depth += 1
    return "".join(pieces)


def _split_signature(signature: str) -> tuple[str, str]:
    """Splits a signature into its name, and its arguments with their qualifiers."""
    masked = _masked(signature)
    if not _without_qualifiers(masked).endswith(")"):
        return signature, ""
    end = max(masked.rfind("("), 0)
    # Only a template's return type is printed; other words before a name belong to it.
    is_template = masked[:end].endswith(">") and " thunk to " not in masked
    start = _without_qualifiers(masked[:end]).rfind(" ") + 1 if is_template else 0
    return signature[start:end].lstrip("*&"), signature[end:]


def _without_template_arguments(name: str) -> str:
    spans = [found.span() for found in re.finditer(r"(?:::)?(?<=.)<_*>", _masked(name))]
    for start, end in reversed(spans):
        name = name[:start] + name[end:]
    return name


def cuda_call_name(callback: str) -> str:
    """Removes the release that CUPTI appends to a call's name, such as `_v3020`.

    A short suffix such as `_v2` is part of the function's own name, and stays.
    """
    return re.sub(r"_v[0-9]{4,}$", "", callback)
