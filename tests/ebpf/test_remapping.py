"""A program that would copy its probes, and die of them, is refused before it starts."""

import os
import platform
import struct
import sys
from dataclasses import replace

import pytest

from xprobe.collectors.ebpf.probes.remapping import refuse_if_code_will_move
from xprobe.collectors.protocol import Request
from xprobe.errors import XprobeError
from xprobe.target.code.arch import architecture
from xprobe.target.code.binary import Binary
from xprobe.target.process.images import Image, mapped_images
from xprobe.target.process.process import Process

from support import counts, warning, xprobe

COMPILERS = ["gcc"] if platform.machine() == "aarch64" else ["gcc", "aarch64-linux-gnu-gcc"]
WAYS = ["MREMAP", "MMAP", "MREMAP_BY_ADDRESS", "MMAP_BY_ADDRESS"]


def is_refused(path, **variables):
    """Says whether xprobe would refuse to launch this binary with these environment variables."""
    myself = Process(os.getpid())
    environment = {name.encode(): value.encode() for name, value in variables.items()}
    request = replace(Request.of(myself, []), launched=True, environment=environment)
    try:
        refuse_if_code_will_move(Binary(Image(myself, os.path.realpath(path), [])), request)
    except XprobeError as error:
        return "SIGTRAP" in error.message
    return False


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    "flags", ["-O2", "-O0", pytest.param("-no-pie -fno-pie", marks=pytest.mark.slow), "-static"]
)
def test_each_way_of_remapping_is_foreseen(build, compiler, flags):
    refused = [
        way
        for way in [*WAYS, "NONE"]
        if is_refused(build("remapper.c", f"-DWAY_{way}", *flags.split(), compiler=compiler))
    ]
    assert refused == WAYS


@pytest.mark.parametrize("flags", ["-fno-plt", "-fcf-protection -Wl,-z,ibtplt"])
def test_other_ways_to_call_libc_on_x86_64(build, flags):
    compiler = "gcc" if platform.machine() == "x86_64" else "x86_64-linux-gnu-gcc"
    assert is_refused(build("remapper.c", "-DWAY_MREMAP", *flags.split(), compiler=compiler))


def test_ordinary_binaries_are_not_refused(build):
    paths = [image.path for image in mapped_images(Process(os.getpid())) if "/libc" in image.path]
    paths += [sys.executable, "/usr/bin/python3", build("simple.c", "-static")]
    assert [path for path in paths if is_refused(path)] == []


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"LD_PRELOAD": "/usr/lib64/liblppreload.so"}, True),
        ({"LD_PRELOAD": "libhugetlbfs.so", "HUGETLB_ELFMAP": "RW"}, True),
        ({"LD_PRELOAD": "libhugetlbfs.so", "HUGETLB_ELFMAP": "W"}, False),
        ({"HUGETLB_ELFMAP": "R"}, False),
        ({"NODE_OPTIONS": "--use-largepages=on"}, False),
    ],
)
def test_libraries_that_remap(build, variables, expected):
    assert is_refused(build("remapper.c", "-DWAY_NONE"), **variables) == expected


def test_a_program_that_remaps_only_when_told_to(build, tmp_path):
    (tmp_path / "option.c").write_text('const char option[] = "--use-largepages";')
    program = build("remapper.c", "-DWAY_MMAP", tmp_path / "option.c")
    assert not is_refused(program, NODE_OPTIONS="--use-largepages=off")
    assert is_refused(program, NODE_OPTIONS="--use-largepages=on")


@pytest.mark.privileged
def test_a_command_is_refused_before_it_runs(build):
    program = build("remapper.c", "-DWAY_MREMAP")
    outcome = xprobe("measure", "--json", "-e", "uprobe:remapper:work", "--", program)
    assert "--pid" in outcome.error("UNSUPPORTED_PROBE_SITE", 1)["hints"][0]
    assert "ready" not in outcome.stderr


@pytest.mark.privileged
def test_a_child_runs_unprobed(build):
    command = ["sh", "-c", f"{build('remapper.c', '-DWAY_MREMAP')}; echo status $?"]
    outcome = xprobe("measure", "--json", "-e", "uprobe:remapper:work", "--", *command)
    assert "done 2\nstatus 0\n" in outcome.stderr
    assert "SIGTRAP" in outcome.stdout


@pytest.mark.privileged
def test_the_rest_of_a_running_one_can_be_probed(build, start, measured):
    target = start(build("remapper.c", "-DWAY_MREMAP"))
    result, checksum = measured(target, "-e", "uprobe:remapper:*", "-e", "uprobe:libc:printf")
    assert checksum == 2
    assert "work" in warning(result, "CODE_MOVED")["names"]
    assert counts(result)["printf"] == (1, 0, 0)


@pytest.mark.parametrize("at", [0, 0x1232, 0x1233, 0x1234, 0x1235, 0xFFFC])
@pytest.mark.parametrize("callee", [0x11238, 0x901238])
def test_a_call_is_found_wherever_it_lies(at, callee):
    """The upper half of the distance changes between offsets 0x1234 and 0x1235."""
    address, code = 0x400000, bytearray(b"\x90" * 0x10000)
    struct.pack_into("<i", code, at, callee - (address + at + 4))
    found = architecture("x86_64").possible_calls(callee, bytes(code), address)
    assert list(found) == [address + at]
