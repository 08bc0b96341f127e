"""Tests the build's translation of C headers to ctypes."""

import ctypes
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

MAKE_LAYOUT = Path(__file__).parents[2] / "native/make_layout.py"
HEADER = r"""
#include <linux/types.h>
#define XP_PREFIX "a\tb"
#define XP_JOINED XP_PREFIX \
    "-\"c\""
enum xp_kind { XP_HEX = 0x10, XP_NEXT, XP_SHIFTED = 1 << 7, XP_BELOW = -2 /* XP_NOT = 3, */ };
enum { XP_WIDE = 0xffffffffffffffffu };
struct xp_inner { __u32 a, b; char n[16]; };
struct xp_outer {
    __s8 small; /* __u64 commented; */
    struct xp_inner inners[XP_HEX / 8];
    enum xp_kind kind;
    __u16 grid[2][3];
    const char *pointer;
    __u8 rest[];
};
"""


def make(folder, header):
    (folder / "header.h").write_text(header)
    command = [sys.executable, MAKE_LAYOUT, "layout.py", "header.h"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_constants_and_structs_are_as_the_compiler_has_them(tmp_path):
    assert make(tmp_path, HEADER).stderr == ""
    layout = runpy.run_path(tmp_path / "layout.py")
    assert layout["constants"] == {
        "PREFIX": "a\tb",
        "JOINED": 'a\tb-"c"',
        "HEX": 16,
        "NEXT": 17,
        "SHIFTED": 128,
        "BELOW": -2,
        "WIDE": 2**64 - 1,
    }
    inner, outer = layout["structs"]["inner"], layout["structs"]["outer"]
    assert bytes(inner(1, 2, b"name")) == b"\1\0\0\0\2\0\0\0name" + bytes(12)
    offsets = {name: getattr(outer, name).offset for name, _ in outer._fields_}
    assert offsets == {"small": 0, "inners": 4, "kind": 52, "grid": 56, "pointer": 72, "rest": 80}
    filled = outer.from_buffer_copy(b"\xff" * ctypes.sizeof(outer))
    assert (filled.small, filled.kind, filled.inners[1].b) == (-1, -1, 2**32 - 1)
    assert [len(row) for row in filled.grid] == [3, 3]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("{ int a : 3; }", "xp_bad.a: bit fields"),
        ("{ union { int a; long b; } either; }", "xp_bad.either: a member may be"),
        ("{ char a; int b; } __attribute__((packed))", "ctypes has sizeof(struct xp_bad) == 8"),
    ],
)
def test_what_ctypes_would_get_wrong_fails_the_build(tmp_path, body, complaint):
    done = make(tmp_path, f"struct xp_bad {body};")
    assert done.returncode == 1
    assert complaint in done.stderr
    assert not (tmp_path / "layout.py").exists()
