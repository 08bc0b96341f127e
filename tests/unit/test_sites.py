"""Tests the probe sites found in compiled code, for this host's instruction set and for arm64."""

import os
import platform

import pytest

from xprobe.collectors.ebpf.probes.syscalls import syscall_points
from xprobe.errors import XprobeError
from xprobe.selectors import parse_selector
from xprobe.target.binary.elf import Elf
from xprobe.target.binary.symbols import Symbols
from xprobe.target.code.arch import architecture
from xprobe.target.code.arch.base import Flow, Operand
from xprobe.target.code.disassembly import Disassembly
from xprobe.target.code.ifunc import _candidates
from xprobe.target.code.sites import find_sites

from support import TARGETS

COMPILERS = ["gcc"] if platform.machine() == "aarch64" else ["gcc", "aarch64-linux-gnu-gcc"]


def disassembly(path):
    elf = Elf(os.open(path, os.O_RDONLY), str(path))
    return Disassembly(elf, Symbols(elf))


def analyse(path, name):
    code = disassembly(path)
    ((symbol, cold),) = code.symbols.select(parse_selector(f"uprobe:a:{name}"))
    parts = [code.part_at(piece.address, piece.size) for piece in (symbol, *cold)]
    return symbol, find_sites(code, parts[0], symbol.address, parts[1:])


@pytest.fixture(params=COMPILERS)
def compiled(request, build):
    return lambda source, *flags: build(source, *flags, compiler=request.param)


@pytest.mark.parametrize(
    ("source", "name", "hazard"),
    [
        ("simple.c", "leaf", None),
        ("simple.c", "outer", "makes calls"),
        ("tail_calls.c", "direct", "makes calls"),
        ("tail_calls.c", "indirect", "indirect tail call"),
        ("tail_calls.c", "imported", "indirect tail call"),
        ("assembly.c", "count_down", "jumps back"),
        ("assembly.c", "who_called", "return address"),
    ],
)
def test_uretprobe_only_where_it_is_safe(compiled, source, name, hazard):
    found = analyse(compiled(source), name)[1].uretprobe_hazard
    assert found is None if hazard is None else hazard in found


def test_a_tail_call_borrows_the_exits_of_its_callees(compiled):
    program = compiled("tail_calls.c")
    callees = [analyse(program, name) for name in ("nap", "leaf")]
    sites = analyse(program, "direct")[1]
    assert sites.tail_callees == {symbol.address for symbol, _ in callees}
    assert {exit.address for exit in sites.exits if exit.borrowed} == {
        exit.address for _, callee in callees for exit in callee.exits
    }


def test_data_among_code_takes_no_probe(compiled):
    symbol, sites = analyse(compiled("assembly.c"), "with_table")
    assert len(sites.exits) == 1
    assert sites.exits[0].address < symbol.address + symbol.size - 4


def test_the_entry_probe_steps_over_a_landing_pad(compiled):
    symbol, sites = analyse(compiled("assembly.c"), "padded")
    assert (sites.entry, sites.entry_is_emulated) == (symbol.address + 4, True)


def test_ifunc_candidates(compiled):
    flags = "-shared", "-fPIC", f"-Wl,--version-script={TARGETS / 'plugin.map'}"
    code = disassembly(compiled("plugin.c", *flags))
    ((resolver, _),) = code.symbols.select(parse_selector("uprobe:a:sum"))
    names = {code.symbols.starting_at(at)[0].name.name for at in _candidates(code, resolver)}
    assert names == {"sum_fast", "sum_portable"}


def test_x86_vector_instructions_are_measured_and_never_probed():
    # vpbroadcastb ymm16, esi; kmovd eax, k0; vpcmpb k0, ymm16, [rdi+32], 0; one unassigned; ret
    code = bytes.fromhex("62e27d287ac6 c5fb93c0 62f37d203f470100 62f67d48ff8424000100 00 c3")
    *vectors, last = architecture("x86_64").decode(code, 0)
    assert [(vector.size, vector.probeable) for vector in vectors] == [
        (n, False) for n in (6, 4, 8, 11)
    ]
    assert last.flow is Flow.RETURN


@pytest.mark.parametrize(
    ("machine", "text", "expected"),
    [
        ("x86_64", "%edi", Operand(base=14)),
        ("x86_64", "%r12b", Operand(base=3)),
        ("x86_64", "$-5", Operand(-5)),
        ("x86_64", "-20(%rbp)", Operand(-20, base=4, is_memory=True)),
        ("x86_64", "8(%rax,%rdx,4)", Operand(8, base=10, index=12, scale=4, is_memory=True)),
        ("x86_64", "16+known(%rip)", Operand(1016, base=16, is_memory=True)),
        ("x86_64", "unknown(%rip)", None),
        ("x86_64", "%xmm0", None),
        ("x86_64", "%ah", None),
        ("x86_64", "%fs:16", None),
        ("aarch64", "x19", Operand(base=19)),
        ("aarch64", "-3", Operand(-3)),
        ("aarch64", "[sp, 28]", Operand(28, base=31, is_memory=True)),
        ("aarch64", "[x0, x1, lsl 3]", Operand(base=0, index=1, scale=8, is_memory=True)),
        ("aarch64", "[x0, #:lo12:global]", None),
    ],
)
def test_usdt_operands(machine, text, expected):
    assert architecture(machine).usdt_operand(text, {"known": 1000}.get) == expected


@pytest.mark.parametrize(("machine", "number"), [("x86_64", 257), ("aarch64", 56)])
def test_syscall_names(machine, number):
    (point,) = syscall_points([parse_selector("syscall:openat")], machine)
    assert (point.slot, len(point.attrs["args"])) == (number, 4)


def test_a_syscall_that_arm64_lacks_suggests_its_successor():
    with pytest.raises(XprobeError) as raised:
        syscall_points([parse_selector("syscall:open")], "aarch64")
    assert "openat" in raised.value.hints[0]


def test_a_damaged_binary_is_a_clear_error(build, tmp_path):
    (tmp_path / "cut").write_bytes(build("simple.c").read_bytes()[:300])
    with pytest.raises(XprobeError) as raised:
        disassembly(tmp_path / "cut")
    assert raised.value.code == "UNSUPPORTED_BINARY"
