"""Checks that a symbol which is not found names the binary that has it, and the selector to use."""

import os
import shlex
import subprocess

import pytest

from xprobe.selectors import parse_selector
from xprobe.target.code.elsewhere import with_binary

from support import slow, xprobe

LIBRARY = """
#include <sys/sdt.h>
namespace shop {
__attribute__((noinline)) static int count_stock(int n) { return n + 1; }
int add_order(int n, const char *) { DTRACE_PROBE(shop, ordered); return count_stock(n); }
}
"""
PROGRAM = """
#include <stdio.h>
namespace shop { int add_order(int, const char *); }
int main() { puts("ready"); fflush(stdout); return shop::add_order(getchar(), ""); }
"""


@pytest.fixture(scope="module")
def till(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    for source, flags in [
        (LIBRARY, ["-shared", "-fPIC", "-o", "libshop.so"]),
        (PROGRAM, ["-L.", "-lshop", f"-Wl,-rpath,{folder}", "-o", "till"]),
    ]:
        command = ["g++", "-xc++", "-", *flags]
        subprocess.run(command, input=source.encode(), cwd=folder, check=True)
    return folder / "till"


def validate(pid, selector):
    return xprobe("validate", "--json", "--pid", pid, "-e", selector)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("uprobe:till:shop::add_order:return", "uprobe:libshop.so:shop::add_order:return"),
        ("uprobe:till:*count_st*", "uprobe:libshop.so:*count_st*"),
        ("usdt:till:shop:ordered", "usdt:libshop.so:shop:ordered"),
        slow("uprobe:till:malloc", "uprobe:libc.so.6:malloc"),
        slow(
            "uprobe:libc:symbol=shop::add_order(int, char const*)",
            "uprobe:libshop.so:symbol=shop::add_order(int, char const*)",
        ),
    ],
)
def test_the_selector_that_is_offered_works(start, till, given, meant):
    pid = start(till).pid
    error = validate(pid, given).error("SYMBOL_NOT_FOUND", 1)
    assert error["details"]["found_in"][0]["selector"] == meant
    assert error["hints"][0].endswith(f"Use {shlex.quote(meant)}")
    assert validate(pid, meant).result()["probes"]


def test_a_symbol_that_no_binary_has_keeps_its_suggestions(start, till):
    error = validate(start(till).pid, "uprobe:till:mian").error("SYMBOL_NOT_FOUND", 1)
    assert error["hints"][0] == "Did you mean main?"
    assert "found_in" not in error["details"]


@pytest.mark.parametrize(
    ("binary", "code"), [("libc", "SYMBOL_NOT_FOUND"), ("till", "BINARY_NOT_MAPPED")]
)
def test_a_launcher_names_its_child(start, till, binary, code):
    launcher = start("sh", "-c", f"{till}; true")
    error = validate(launcher.pid, f"uprobe:{binary}:shop::add_order").error(code, 1)
    (found,) = error["details"]["found_in"]
    assert found["selector"] == "uprobe:libshop.so:shop::add_order"
    assert os.readlink(f"/proc/{found['pid']}/exe") == str(till)
    assert f"Add --children, or give --pid {found['pid']}" in error["hints"][-1]


@pytest.mark.privileged
@pytest.mark.parametrize("through_shell", [False, True])
def test_a_launched_command(till, through_shell):
    command = ["sh", "-c", f"{till}; true"] if through_shell else [till]
    outcome = xprobe("measure", "--json", "-e", "uprobe:till:shop::add_order", "--", *command)
    error = outcome.error("SYMBOL_NOT_FOUND", 1)
    assert error["details"]["found_in"][0]["selector"] == "uprobe:libshop.so:shop::add_order"


def test_a_quoted_binary_is_replaced_whole():
    selector = parse_selector('uprobe:"/a:b/c::d":ns::f:entry')
    assert with_binary(selector, "libc") == "uprobe:libc:ns::f:entry"
