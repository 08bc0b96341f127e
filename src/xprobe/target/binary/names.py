"""What an ELF symbol is called in C, C++ or Rust, and whether a selector means it."""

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
# Words of a demangled name that its mangled form spells otherwise.
_UNSPELLED = re.compile(
    r"\\x[0-9a-f]{2}|\(anonymous namespace\)|\{[^}]*\}?|'[^']*'?|\boperator\b.*|[<(@].*"
    r"|\bstd::(?:allocator|basic_\w+|string|[io]+stream)\b|\bstd\b|^.*\b(?:thunk to|function for) "
)


@dataclass(frozen=True)
class FunctionName:
    """`symbol` is the ELF name. `version` is `@V` for an old one and `@@V` for the default."""

    symbol: str
    version: str = ""

    @cached_property
    def suffix(self) -> str:
        return _ending(_SUFFIX, self.symbol)

    @property
    def stem(self) -> str:
        return self.symbol.removesuffix(self.suffix)

    @property
    def is_cold_part(self) -> bool:
        return ".cold" in self.suffix

    @property
    def is_whole(self) -> bool:
        return not self.is_cold_part and ".part" not in self.suffix

    @property
    def is_variant(self) -> bool:
        """A compiler's copy or an old version, which may rightly never be called."""
        return self.name != self.qualified

    @cached_property
    def signature(self) -> str:
        return _demangle(self.stem)

    @cached_property
    def qualified(self) -> str:
        """The signature less its return type and arguments."""
        return self.stem if self.signature == self.stem else _split(self.signature)[0]

    @property
    def name(self) -> str:
        """What events are called. A variant stays apart: it may call, or be called by, the rest."""
        old_version = "" if self.version.startswith("@@") else self.version
        return self.qualified + re.sub(r"\.(llvm|__uniq)\.\d+", "", self.suffix) + old_version

    def is_selected_by(self, selector: Selector) -> bool:
        if self.is_cold_part:
            return False
        if selector.signature is not None:
            spellings = {self.stem, self.signature, "".join(_split(self.signature))}
            return self.is_whole and _squeezed(selector.signature) in map(_squeezed, spellings)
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
        return _squeezed(wanted.text) in map(_squeezed, spellings)


def spelled_words(name: str) -> list[bytes]:
    """Words that a symbol must contain, mangled or not, to be called `name`."""
    if "(" in name.replace("(anonymous namespace)", ""):
        name = _split(name)[0]
    words = re.findall(r"[A-Za-z0-9_]+", _UNSPELLED.sub(" ", name))
    if "*" in name or "?" in name:
        # A word beside a glob may be a piece of one that is not spelled out.
        abbreviated = "operator anonymous namespace allocator basic_string basic_iostream std"
        words = [word for word in words if word not in abbreviated]
    return [word.encode() for word in words]


def _squeezed(text: str) -> str:
    return text.replace(" ", "")


def _ending(run: re.Pattern[str], text: str) -> str:
    """With `$` in the pattern, a long run elsewhere would be tried from each of its parts."""
    found = run.search(text)
    while found and found.end() < len(text):
        found = run.search(text, found.end())
    return found[0] if found else ""


def _unqualified(text: str) -> str:
    return text.removesuffix(_ending(_QUALIFIERS, text))


def _demangle(symbol: str) -> str:
    text = demangle(symbol) if symbol.startswith(("_Z", "_R")) else None
    if text is None:
        return symbol
    if not _RUST_HASH.search(text):
        return re.sub(r"\[abi:\w+\]", "", text)
    # Rust's legacy scheme is the C++ one, with a hash and escaped punctuation.
    text = re.sub(r"(^|::)_\$", r"\1$", _RUST_HASH.sub("", text)).replace("..", "::")
    return _RUST_ESCAPE.sub(_unescaped, text)


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1][0] != "u":
        return _RUST_ESCAPES.get(escape[1], escape[0])
    character = chr(int(escape[1][1:], 16))
    return character if character.isprintable() else escape[0]


def _masked(text: str) -> str:
    """`text` with operators, and all that stands in brackets, blanked out to the same length."""
    text = _OPERATOR.sub(lambda found: "_" * len(found[0]), text).replace("->", "__")
    pieces, depth = [], 0
    for piece in re.split(r"([<>(){}\[\]])", text):
        depth -= piece in (">", ")", "}", "]") and depth > 0
        pieces.append("_" * len(piece) if depth else piece)
        depth += piece in ("<", "(", "{", "[")
    return "".join(pieces)


def _split(signature: str) -> tuple[str, str]:
    """A signature's name, and its arguments with their qualifiers."""
    masked = _masked(signature)
    if not _unqualified(masked).endswith(")"):
        return signature, ""
    end = max(masked.rfind("("), 0)
    # Only a template's return type is printed; other words before a name belong to it.
    is_template = masked[:end].endswith(">") and " thunk to " not in masked
    start = _unqualified(masked[:end]).rfind(" ") + 1 if is_template else 0
    return signature[start:end].lstrip("*&"), signature[end:]


def _without_template_arguments(name: str) -> str:
    spans = [found.span() for found in re.finditer(r"(?:::)?(?<=.)<_*>", _masked(name))]
    for start, end in reversed(spans):
        name = name[:start] + name[end:]
    return name


def cuda_call_name(callback: str) -> str:
    """CUPTI appends the release that introduced a call. A `_v2` is the function's own."""
    return re.sub(r"_v[0-9]{4,}$", "", callback)
