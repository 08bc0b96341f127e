"""Fuzzes the parsers of selectors, durations, sizes and symbol names."""

from fuzz.mutations import TEXTS, refusable, spliced
from unit.test_selectors import GRAMMAR

from xprobe.events import Probe
from xprobe.selectors import parse_selector, quote
from xprobe.target.binary.names import FunctionName, spelled_words
from xprobe.text import valid_unicode
from xprobe.units import parse_duration, parse_size

SELECTOR_PIECES = [
    *TEXTS,
    *':"\\*?+()[]{}|^$.,-<>=~\udc80٣',
    *("::", ":entry", ":exit", "symbol=", "+0x", ":name~", ":device=", ":domain=", ":kind="),
    *("(?i)", "(?a)", "(?u)", "(?L)", "(?P<a>", "(?<=", "(?(1)", "\\N{", "\\U", "\\1", "[[", "--"),
    *("{99999999999}", "ms", "KiB", "operator", "(anonymous namespace)", " const"),
]
SYMBOLS = [
    "_ZN2at4_ops2mm4callERKNS_6TensorES4_",
    "_ZNSt6vectorISt4pairIiSsESaIS1_EE17_M_realloc_insertIJRKS1_EEEvN9__gnu_cxx17__normal_"
    "iteratorIPS1_S3_EEDpOT_.isra.0.cold",
    "_ZZN1a1fIiEEDTplfp_Li1EET_ENKUlvE_clB5cxx11Ev",
    "_ZThn8_N12_GLOBAL__N_11AltIA3_PFviEEEbRKS0_",
    "_ZN4core3ptr29drop_in_place$LT$a..B$u20$$GT$17h0123456789abcdefE.llvm.123",
    "_RINvMs_NtCs1234_5alloc3vecINtB5_3VecTjRShEE4pushFG_RL0_eEuEB7_",
    "_RNvCs1234_1au7caf_dma",
    "main.(*Server).Serve",
]
SYMBOL_PIECES = [
    *"PKRINEJFLXTSZBGD_019.$@é",
    *("S_", "S0_", "S1_", "T_", "T0_", "Dp", "B_", "B0_", "Gzzzzz_", "1a", "IS_S_E", "A9_", "Ul"),
    *("$ud800$", "$u00$", "$ufffff$", ".cold", ".part.1", "cv", "sr", "fp_", "Li1E", "u3"),
]


def selectors(folder):
    """Returns a fuzz target that parses one damaged selector, duration or size."""
    seeds = [*GRAMMAR, *["cuda:kernel:name~a+[b-c]{2}"] * 10, "1.5ms", "128MiB"]

    def attempt(random):
        text = spliced(random, random.choice(seeds), SELECTOR_PIECES)
        for parse in (parse_duration, parse_size):
            with refusable():
                assert parse(text) >= 0
        with refusable():
            selector = parse_selector(text)
            assert parse_selector(selector.text) == selector
            # A regular expression may take as long as its author makes it.
            if not selector.name_regex:
                selector.matches_function(valid_unicode(text), "main")
            spelled_words(selector.name.text)
            FunctionName(random.choice(SYMBOLS)).is_selected_by(selector)
        name = valid_unicode(text)
        assert parse_selector(f"span:{quote(name)}").name.text == name

    return attempt


def names(folder):
    """Returns a fuzz target that demangles and matches one damaged symbol."""
    wanted = [parse_selector(f"uprobe:a:{name}") for name in ("*", "a::f", "symbol=f(int)")]

    def attempt(random):
        symbol = spliced(random, random.choice(SYMBOLS), SYMBOL_PIECES)
        if random.random() < 0.1:
            part = spliced(random, "a", SYMBOL_PIECES)
            symbol = f"_ZN{len(part.encode())}{part}17h0123456789abcdefE"
        name = FunctionName(symbol)
        Probe(kind="function", name=name.name, symbols=[name.signature]).line()
        for selector in wanted:
            name.is_selected_by(selector)

    return attempt
