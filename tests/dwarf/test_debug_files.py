"""Tests debug information that lies in other files, or is damaged."""

import os
import platform
import random
import shutil
import subprocess

import pytest
from dwarf.recipes import JOBS, Program
from dwarf.test_recipes import FIELDS, read_all

from xprobe.target.process.process import Process

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64's registers")


@pytest.fixture
def jobs(build, tmp_path):
    return shutil.copy(build(*JOBS, "-g", "-O2", compiler="gcc"), tmp_path / "jobs")


def split(program, debug_file, *options):
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["objcopy", "--only-keep-debug", *options, program, debug_file], check=True)


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_linked_file_is_read_beside_symbols(jobs, tmp_path, compression):
    debug_file = tmp_path / ".debug/jobs.debug"
    split(jobs, debug_file, f"--compress-debug-sections={compression}")
    subprocess.run(["objcopy", "-g", f"--add-gnu-debuglink={debug_file}", jobs], check=True)
    assert read_all(Program(jobs), "submit", FIELDS) == FIELDS


def test_a_debug_package_is_read_inside_the_root(jobs, tmp_path, lacking, monkeypatch):
    if not shutil.which("dwz"):
        lacking("needs dwz")
    name = "/usr/lib/debug/.dwz/jobs.debug"
    shared = tmp_path / name.lstrip("/")
    shared.parent.mkdir(parents=True)
    sibling = shutil.copy(jobs, tmp_path / "sibling")
    subprocess.run(["dwz", "-m", shared, "-M", name, jobs, sibling], check=True)
    subprocess.run(["objcopy", "--compress-debug-sections", shared], check=True)
    build_id = Program(jobs).binary.elf.build_id
    debug_file = tmp_path / f"usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    split(jobs, debug_file, "--compress-debug-sections")
    subprocess.run(["strip", jobs], check=True)
    monkeypatch.setattr(Process, "root", str(tmp_path))

    program = Program("/jobs")
    assert read_all(program, "submit", FIELDS) == FIELDS
    assert program.read("drain", "queue->depth") == "i32 [rdi+8]:4"
    assert program.read("trimmed", "kept") == "i64 rdi"
    shared.unlink()
    assert "Install the whole debug package" in Program("/jobs").read("submit", "job->id")


def test_damage_is_reported_and_leaves_positions_alone(jobs):
    with open(jobs, "r+b") as file:
        os.pwrite(
            file.fileno(),
            b"\xff\xff\xff\x7f",
            Program(jobs).binary.elf.section(".debug_info").offset,
        )
    program = Program(jobs)
    for text in "job->id", "ret":
        assert f"The debug information in {jobs} is damaged: a unit runs past" in program.read(
            "submit", text
        )
    assert program.read("submit", "arg1") == "i64 rsi"
    assert program.read("submit", "i32(ret)") == "i32 ret"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_random_damage_raises_nothing_but_refusals(build, tmp_path, compiler):
    path = build(*JOBS, "-g", "-O2", compiler=compiler)
    sections = [
        each for each in Program(path).binary.elf.sections if each.name.startswith(".debug_")
    ]
    chance, answers = random.Random(16), set()
    for _ in range(100):
        data = bytearray(path.read_bytes())
        for section in chance.choices(sections, k=chance.choice([1, 4, 16])):
            byte = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
            data[section.offset + chance.randrange(section.size)] = byte
        (tmp_path / "damaged").write_bytes(data)
        program = Program(tmp_path / "damaged")
        answers.add(program.read("submit", "job->grid[1][2]"))
        for function, text in ("mixed", "ret.b"), ("drain", "queue->depth"), ("trimmed", "kept"):
            answers.add(program.read(function, text))
    assert FIELDS["job->grid[1][2]"] in answers
    assert any("is damaged" in answer for answer in answers)
