"""Checks recipes against the registers and the stack that compiled calls really leave.

A seeded generator writes functions with all sorts of parameters. The program calls a stub in place
of each, which prints its registers and its stack, and the recipes are run on that.
"""

import itertools
import platform
import random
import shutil
import struct
import subprocess

import pytest
from dwarf.recipes import Program

from xprobe.target.values.refusal import ValueRefused

from support import TARGETS, slow

INTEGERS = {"signed char": 8, "short": 16, "int": 32, "long": 64}
INTEGERS |= {"unsigned char": 8, "unsigned short": 16, "unsigned": 32, "unsigned long": 64}
REALS = ["float", "double"]
# These cannot be read, and move what follows them.
UNREAD = ["long double", "_Complex float", "_Complex double", "Empty"]
REGISTERS = {
    "x86_64": ["rdi", "rsi", "rdx", "rcx", "r8", "r9", "rsp"],
    "aarch64": [*(f"x{number}" for number in range(8)), "sp"],
}


class Generator:
    """Writes a C++ program. A type is its name and its leaves: the path and type of each number."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.lines = ['#include "entry_state.h"', "struct Empty {};"]
        # This has, for each function, the value of each expression.
        self.expected = []

    def type(self, depth=0):
        choice = self.random.random()
        if choice < 0.06:
            return self.random.choice(UNREAD), []
        if choice < 0.65 + 0.15 * depth:
            name = self.random.choice([*INTEGERS, *REALS * 2])
            return name, [("", name)]
        return self.record(depth) if self.random.random() < 0.8 else self.union_or_packed()

    def union_or_packed(self):
        name, scalars = f"R{next(self.numbers)}", [*INTEGERS, *REALS * 2]
        first, second = self.random.choices(scalars, k=2)
        keyword = self.random.choice(["union", "struct __attribute__((packed))"])
        self.lines.append(f"{keyword} {name} {{ {first} m0; {second} m1; }};")
        return name, [(".m1", second)]

    def record(self, depth):
        name, members, leaves = f"R{next(self.numbers)}", [], []
        for index in range(self.random.randint(1, 3)):
            member_type, inner = self.type(depth + 1)
            choice, member = self.random.random(), f"m{index}"
            if choice < 0.15 and member_type in INTEGERS:
                members.append(f"{member_type} {member} : 7;")
                leaves.append((f".{member}", "signed char"))
            elif choice < 0.3:
                members.append(f"{member_type} {member}[2];")
                leaves += [(f".{member}[{at}]{path}", of) for at in (0, 1) for path, of in inner]
            else:
                members.append(f"{member_type} {member};")
                leaves += [(f".{member}{path}", of) for path, of in inner]
        special = [f"~{name}() {{}}", f"~{name}() = default;", "virtual void f() {}", *[""] * 12]
        special.append(f"{name}() = default; {name}(const {name} &) = default;")
        members.append(self.random.choice(special))
        self.lines.append(f"struct {name} {{ {' '.join(members)} }};")
        return name, leaves

    def function(self):
        name = f"f{len(self.expected)}"
        result = self.random.choice([("void", []), self.type(), self.record(0)])[0]
        types = [self.type() for _ in range(self.random.randint(1, 12))]
        values, uses = {}, []
        for index, (_, leaves) in enumerate(types):
            for path, leaf in leaves:
                number = self.random.randint(1, 63)
                values[f"p{index}{path}"] = number + 0.5 if leaf in REALS else number
            # An optimiser treats a parameter differently once its address is taken.
            if self.random.random() < 0.3 or not leaves:
                uses.append(f"keep(&p{index});")
            else:
                uses += [f"sum += p{index}{path};" for path, _ in leaves]
        parameters = ", ".join(f"{each} p{index}" for index, (each, _) in enumerate(types))
        setting = [f"{each} p{index}{{}};" for index, (each, _) in enumerate(types)]
        setting += [f"{text} = {value};" for text, value in values.items()]
        arguments = ", ".join(f"p{index}" for index in range(len(types)))
        self.lines += [
            f"{result} {name}({parameters}) {{ {' '.join(uses)} return make<{result}>(); }}",
            f"void call_{name}() {{ {' '.join(setting)} ((decltype(&{name}))stub)({arguments}); }}",
        ]
        self.expected.append(values)

    def source(self, functions):
        for _ in range(functions):
            self.function()
        calls = "".join(f"run(call_f{index});" for index in range(functions))
        return "\n".join([*self.lines, f"int main() {{ {calls} }}"])


def run_recipe(recipe, registers, stack):
    word = recipe.word
    value, base = registers[word.start.name], registers.get("rsp") or registers["sp"]
    for load in word.loads:
        at = value + load.offset - base
        assert 0 <= at < len(stack)
        value = int.from_bytes(stack[at : at + load.bytes], "little")
    value = (value + word.addend >> word.shift) % 2**word.bits
    if recipe.type == "real":
        return struct.unpack(
            "f" if word.bits == 32 else "d", value.to_bytes(word.bits // 8, "little")
        )[0]
    return value - 2**word.bits if word.is_signed and value >> word.bits - 1 else value


def check(folder, compiler, machine, level, seed, functions):
    """Returns how many numbers were read rightly, and the reason for each that was refused."""
    generator = Generator(seed)
    (folder / "calls.cpp").write_text(generator.source(functions))
    is_foreign = machine != platform.machine()
    command = [f"{machine}-linux-gnu-g++" if is_foreign else "g++"]
    if compiler == "clang":
        command = ["clang++", f"--target={machine}-linux-gnu"]
    command += [
        "-g",
        level,
        "-w",
        "-Wno-psabi",
        "-static",
        f"-I{TARGETS}",
        "calls.cpp",
        "-o",
        "calls",
    ]
    subprocess.run(command, cwd=folder, check=True)
    states = subprocess.check_output(
        [*[f"qemu-{machine}"] * is_foreign, folder / "calls"], text=True
    )
    program, read, refused = Program(folder / "calls"), 0, []
    for index, (state, values) in enumerate(
        zip(states.splitlines(), generator.expected, strict=True)
    ):
        words, stack = map(bytes.fromhex, state.split())
        registers = dict(zip(REGISTERS[machine], memoryview(words).cast("Q"), strict=False))
        for text, value in values.items():
            try:
                recipe = program.recipe(f"f{index}", text)
            except ValueRefused as refusal:
                refused.append((index, value, str(refusal)))
                continue
            assert run_recipe(recipe, registers, stack) == value, f"{text} of f{index}"
            read += 1
    return read, refused


@pytest.mark.parametrize("level", ["-O0", slow("-O2")])
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("compiler", ["gcc", slow("clang")])
def test_each_number_is_where_its_recipe_says(tmp_path, lacking, compiler, machine, level):
    if machine != platform.machine():
        if machine == "x86_64":
            lacking("needs an x86-64 host")
        if not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-g++")):
            lacking("needs qemu-aarch64 and a C++ compiler for it")
    if compiler == "clang" and not shutil.which("clang++"):
        lacking("needs clang")
    read, refused = check(tmp_path, compiler, machine, level, seed=16, functions=40)
    assert read > 200
    unexplained = [
        reason
        for _, value, reason in refused
        if not (isinstance(value, float) and "floating-point register" in reason)
        and "spread over several registers" not in reason
    ]
    # clang's DWARF leaves out some parameters that are never used.
    assert len(unexplained) <= (read // 10 if compiler == "clang" else 0), unexplained
