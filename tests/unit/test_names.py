"""Tests the names of functions and binaries, and which selectors match them."""

import pytest

from xprobe.selectors import parse_selector
from xprobe.target.binary.file_names import names_of
from xprobe.target.binary.names import FunctionName, spelled_words

NAMES = {
    "main": "main",
    "main.(*Server).Serve": "main.(*Server).Serve",
    "parse.isra.0": "parse.isra.0",
    "_ZN2at4_ops2mm4callERKNS_6TensorES4_": "at::_ops::mm::call",
    "_ZNK4shop4CartclEl": "shop::Cart::operator()",
    "_ZN4shop5twiceIiEET_S1_": "shop::twice<int>",
    "_ZN4shop4findIiEEPKcT_": "shop::find<int>",
    "_ZN12_GLOBAL__N_14hideEv": "(anonymous namespace)::hide",
    "_ZlsRSoRK5Money": "operator<<",
    "_ZN1AcvbEv": "A::operator bool",
    "_Znwm": "operator new",
    "_ZN1AD2Ev": "A::~A",
    "_Z4nameB5cxx11v": "name",
    "_Z5applyPFviE": "apply",
    "_ZNSt6vectorIiSaIiEE9push_backERKi": "std::vector<int, std::allocator<int>>::push_back",
    "_ZZ4mainENKUliE_clEi": "main::'lambda'(int)::operator()",
    "_ZN6crates6engine4step17h0123456789abcdefE": "crates::engine::step",
    "_ZN4core3ptr14drop$LT$u8$GT$17h0123456789abcdefE.llvm.7": "core::ptr::drop<u8>",
    "_RNvNtCs1234_6crates6engine4step": "crates::engine::step",
    "_Znot_mangled_at_all": "_Znot_mangled_at_all",
}


def selects(field, symbol, version=""):
    selector = parse_selector(f"uprobe:a:{field}")
    findable = all(word in symbol.encode() for word in spelled_words(selector.name.text))
    return findable and FunctionName(symbol, version).is_selected_by(selector)


@pytest.mark.parametrize("symbol", NAMES)
def test_a_function_is_found_by_each_of_its_names(symbol):
    function = FunctionName(symbol)
    assert function.name == NAMES[symbol]
    assert selects(f'"{function.name}"', symbol)
    assert selects(f'"{symbol}"', symbol)
    assert selects(f"symbol={function.signature}", symbol)


@pytest.mark.parametrize(
    ("field", "symbol", "expected"),
    [
        ("shop::twice", "_ZN4shop5twiceIiEET_S1_", True),
        ("shop::twice<long>", "_ZN4shop5twiceIiEET_S1_", False),
        ("symbol=shop::twice<int>(int)", "_ZN4shop5twiceIiEET_S1_", True),
        ("std::vector::push_back", "_ZNSt6vectorIiSaIiEE9push_backERKi", True),
        ("*::oper*", "_ZNK4shop4CartclEl", True),
        ("*Tensor*", "_ZN2at4_ops2mm4callERKNS_6TensorES4_", False),
        ("mm::call", "_ZN2at4_ops2mm4callERKNS_6TensorES4_", False),
        ("parse", "parse.constprop.0", True),
        ("parse", "parse.part.0", False),
        ("parse*", "parse.cold", False),
        ("parse.cold", "parse.cold", False),
    ],
)
def test_selection(field, symbol, expected):
    assert selects(field, symbol) is expected


def test_versions():
    assert FunctionName("f", "@V1").name == "f@V1"
    assert FunctionName("f", "@@V2").name == "f"
    assert [selects("f@V1", "f", version) for version in ("@V1", "@@V2")] == [True, False]


@pytest.mark.parametrize(
    ("path", "name", "expected"),
    [
        ("/lib/libc.so.6", "libc", True),
        ("/lib/libc-2.31.so", "libc", True),
        ("/lib/libcrypto.so.3", "libc", False),
        ("/lib/libssl.so.3.0.1", "libssl.so.3", True),
        ("/lib/libpython3.11.so.1.0", "libpython", True),
        ("/lib/libgomp-a34b3233.so.1", "libgomp", True),
        ("/lib/libtorch_cpu.so", "libtorch", False),
        ("/bin/python3.11", "python3", True),
    ],
)
def test_short_binary_names(path, name, expected):
    assert (name in names_of(path)) is expected


def test_a_long_name_is_not_searched_from_each_of_its_characters():
    assert spelled_words("n" * 10**6) == [b"n" * 10**6]
