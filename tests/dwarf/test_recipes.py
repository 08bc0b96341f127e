"""Tests what an expression compiles to, with and without debug information."""

import platform
import re
import shutil
import subprocess

import pytest
from dwarf.recipes import JOBS, Program, short

from xprobe.target.binary.usdt import Argument
from xprobe.target.code.arch.base import Operand
from xprobe.target.values.compiler import syscall_recipe, usdt_recipe
from xprobe.target.values.locations import NOT_AT_ENTRY
from xprobe.target.values.refusal import ValueRefused
from xprobe.values.expressions import parse_expression

from support import TARGETS, slow

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64's registers")

FIELDS = {
    "job": "u64 rdi",
    "count": "i32 rsi",
    "label": "string rdx",
    "u64(label)": "u64 rdx",
    "*label": "i8 [rdx+0]:1",
    "str(label + 1, count)": "string rdx+1 of i32 rsi",
    "ret": "i32 ret",
    "job->id": "u64 [rdi+0]:8",
    "u8(job->id)": "u8 [rdi+0]:1",
    "job->name": "string [rdi+8]:8",
    "job->tag": "string rdi+16 within 4",
    "job->priority": "i16 [rdi+20]:2",
    "job->is_urgent": "b8 [rdi+22]:1",
    "job->state": "i32 [rdi+24]:4",
    "job->retries": "u3 [rdi+28]:1",
    "job->delta": "i11 [rdi+28]:2>>3",
    "job->load": "f32 [rdi+32]:4",
    "(*job).weight": "f64 [rdi+40]:8",
    "job->corners[1].y": "i32 [rdi+60]:4",
    "job->grid[1][2]": "i16 [rdi+74]:2",
    "job.next.name": "string [[rdi+80]:8+8]:8",
    "job->note": "string rdi+88",
    "job[1].id": "u64 [rdi+88]:8",
    "*(job + 8)": "i64 [rdi+8]:8",
}


def read_all(program, function, expected):
    return {text: program.read(function, text) for text in expected}


@pytest.fixture(
    scope="module",
    params=[
        "gcc -O2",
        "gcc -O0 -gdwarf-4 -gz=zlib",
        "clang -O2",
        slow("gcc -O2 -gdwarf-4 -fdebug-types-section -gz=zlib-gnu"),
        slow("gcc -O2 -gdwarf64 -fdebug-types-section"),
        slow("gcc -O2 -gdwarf-3"),
        slow("gcc -O2 -flto"),
        slow("clang -O0"),
        slow("clang -O2 -gdwarf-4 -ffunction-sections"),
    ],
)
def jobs(request, build):
    compiler, *flags = request.param.split()
    return Program(build(*JOBS, "-g", *flags, compiler=compiler))


@pytest.fixture(scope="module")
def optimised(build):
    return Program(build(*JOBS, "-g", "-O2", compiler="gcc"))


@pytest.fixture(scope="module")
def plain(build):
    return Program(build(*JOBS))


def test_parameters_and_fields_have_their_size_and_sign(jobs):
    assert read_all(jobs, "submit", FIELDS) == FIELDS


def test_floats_structs_and_a_hidden_result_move_the_parameters(jobs):
    expected = {
        "ratio": "ratio lies in a floating-point register, which a probe cannot read.",
        "at.y": "i32 rsi>>32",
        "wide.c": "i64 [rsp+24]:8",
        "last": "i16 rdx",
        "ret.b": "i64 [ret+8]:8",
    }
    assert read_all(jobs, "mixed", expected) == expected
    assert jobs.read("many", "i") == "i8 [rsp+24]:1"
    assert "floating-point register" in jobs.read("many", "ret")
    assert "returns nothing" in jobs.read("drain", "ret")


def test_a_parameter_is_what_the_caller_passed(jobs):
    assert jobs.read("overwrite", "second") == "i64 rsi"
    assert jobs.read("overwrite", "first") in ("i64 rdi", f"first {NOT_AT_ENTRY.reason}.")


def test_a_transparent_union_takes_a_register(jobs):
    assert jobs.read("reach", "port") == "i32 rsi"


def test_identical_functions_keep_their_own_names(optimised):
    assert optimised.read("twin", "left->y") == "i32 [rdi+4]:4"
    assert optimised.read("other_twin", "right->y") == "i32 [rdi+4]:4"


def test_a_declared_struct_is_found_in_another_unit(jobs):
    assert jobs.read("drain", "queue->depth") == "i32 [rdi+8]:4"
    assert "has 2 different definitions" in jobs.read("drain", "clash->count")
    assert "defines it nowhere" in jobs.read("drain", "opaque->count")
    assert jobs.read("drain", "opaque") == "u64 rdx"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_function_that_lost_parameters_has_the_rest_elsewhere(build, compiler):
    program = Program(build(*JOBS, "-g", "-O2", compiler=compiler))
    expected = {"kept": "i64 rdi", "unused": "unused was optimised out."}
    assert read_all(program, "trimmed", expected) == expected
    assert "may have been optimised out" in program.read("trimmed", "ret")
    assert program.read("split", "extra") == "i64 rsi"


def test_a_clone_gives_no_position_unless_it_is_chosen(optimised, plain):
    assert optimised.read("trimmed", "fixed") == "i64 3"
    assert optimised.read("split", "at->y") == "at was optimised out."
    for text in "arg0", "i32(ret)":
        assert "could be anything" in plain.read("split", text)
    assert plain.read("split.isra.0", "arg0") == "i64 rdi"
    assert optimised.read("split.isra.0", "i32(ret)") == "i32 ret"


def test_another_convention_is_followed_or_refused(jobs):
    refusal = "first has no known place at the function's entry."
    assert jobs.read("foreign", "first") in ("i64 rcx", refusal)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("cuont", "no parameter cuont. Did you mean count? Its parameters are job, count, label."),
        ("job->nmae", "struct job has no field nmae. Did you mean name?"),
        ("job->zzz", "It has id, name, tag, priority,"),
        ("*job", "not a single value. Name one of its fields: id, name,"),
        ("job->corners", "struct point[2], which is an array. Read an item"),
        ("job->corners[2].x", "has no item 2"),
        ("count->id", "count has the type int, which has no fields"),
        ("arg0->id", "as in *(arg0 + 8). Or start from a parameter, which has a type: job,"),
        ("str(count)", "A number of 32 bits is not an address"),
        ("str(label, job)", "which is no length"),
        ("i32(job->weight)", "double, which is not a whole number"),
        ("u64(count)", "cannot be widened to u64"),
        ("job->delta + 1", "can be added to"),
        ("u8(str(label))", "str() must be the outermost"),
    ],
)
def test_a_refusal_says_what_would_work(optimised, text, reason):
    assert reason in optimised.read("submit", text)


def test_positions_need_no_debug_information(plain):
    expected = {
        "arg5": "i64 r9",
        "arg7": "i64 [rsp+16]:8",
        "ret": "i64 ret",
        "i32(ret)": "i32 ret",
        "u16(*(arg0 - 2))": "u16 [rdi-2]:2",
        "i64(u8(*arg0))": "u8 [rdi+0]:1",
        "str(*(*(arg1 + 8) + 0x10), ret)": "string [[rsi+8]:8+16]:8 of i64 ret",
    }
    assert read_all(plain, "many", expected) == expected
    assert "has no debug information. Build it with -g" in plain.read("submit", "job->id")


@pytest.mark.parametrize(
    ("flag", "reason"), [("-g1", "does not describe"), ("-gsplit-dwarf", ".dwo")]
)
def test_partial_debug_information_counts_as_none(build, flag, reason):
    program = Program(build(*JOBS, "-g", flag) if flag != "-g1" else build(*JOBS, flag))
    assert reason in program.read("submit", "count")
    assert program.read("submit", "ret") == "i64 ret"


def test_arm64_has_its_own_registers(build):
    program = Program(build(*JOBS, "-g", compiler="aarch64-linux-gnu-gcc"))
    expected = {"at.y": "i32 x0>>32", "wide.c": "i64 [x1+16]:8", "last": "i16 x2"}
    assert read_all(program, "mixed", expected) == expected
    assert "arm64 does not keep" in program.read("mixed", "ret.b")
    assert program.read("many", "arg8") == "i64 [sp+0]:8"
    assert program.read("trimmed", "kept") == "i64 x0"


@pytest.mark.parametrize(
    "command",
    [
        "g++ -O0",
        slow("g++ -O2"),
        slow("g++ -O2 -fdebug-types-section"),
        slow("clang++ -O0"),
        slow("clang++ -O2"),
    ],
)
def test_cpp(tmp_path, lacking, command):
    if not shutil.which(command.split()[0]):
        lacking(f"needs {command.split()[0]}")
    sources = TARGETS / "shapes.cpp", TARGETS / "shapes_impl.cpp"
    flags = ["-g", "-std=c++17", "-w", "-o", tmp_path / "shapes"]
    subprocess.run([*command.split(), *sources, *flags], check=True)
    program = Program(tmp_path / "shapes")
    expected = {
        "this->id": "i32 [rdi+8]:4",
        "this->size": "i64 [rdi+16]:8",
        "this->Sized.both": "i32 [rdi+24]:4",
        "by.size": "i64 [rsi+0]:8",
        "times": "i32 [rdx+0]:4",
    }
    assert read_all(program, "Shape::scale", expected) == expected
    for text, reason in {
        "this->both": "Several base classes",
        "this->uses": "virtual base class",
        "this->instances": "has no field",
        "sides": "Did you mean this->sides?",
    }.items():
        assert reason in program.read("Shape::scale", text)
    assert program.read("_ZN5ShapeC1Ei", "sides") == "i32 rsi"
    # The variant for a base class has a hidden parameter more.
    assert program.read("_ZN5ShapeC2Ei", "sides") == "i32 rdx"
    assert program.read("guarded", "guard.level") == "i32 [rsi+0]:4"
    assert program.read("guarded", "after") == "i32 rdx"
    count = f"count {NOT_AT_ENTRY.reason}." if command == "clang++ -O0" else "i16 rsi"
    assert program.read("ignore", "count") == program.read("ignore_in_c", "count") == count
    assert program.read("greet", "view") == "string rdx of u64 rsi"
    assert program.read("greet", "name") == "string [rdi+0]:8 of u64 [rdi+8]:8"
    assert program.read("paint", "impl->width") == "i32 [rdi+8]:4"
    assert program.read("paint", "brush->colour") == "i16 [rsi+8]:2"
    assert program.read("pack", "first") == "i32 rdi"


def test_go(build):
    expected = {
        "arg2": "i64 rcx",
        "arg9": "i64 [rsp+8]:8",
        "order.ID": "i32 [rax+0]:4",
        "order.Item": "string [rax+8]:8 of i64 [rax+16]:8",
        "note": "string rbx of i64 rcx",
        "count": "i16 rdi",
        "ret": "i32 ret",
    }
    assert read_all(Program(build("orders.go")), "main.place", expected) == expected


@pytest.mark.slow
def test_rust(build):
    program = Program(build("orders.rs", "-g"))
    expected = {"count": "i16 rsi", "note": "string rdx of u64 rcx", "ret": "i64 ret"}
    assert read_all(program, "orders::place", expected) == expected
    assert re.fullmatch(r"i64 \[rdi\+[08]\]:8", program.read("orders::place", "order.id"))


def test_a_usdt_argument_has_its_size_and_sign():
    arguments = [
        Argument(4, True, Operand(1)),
        Argument(8, False, Operand(2)),
        Argument(8, False, None),
    ]
    assert (
        short(usdt_recipe(parse_expression("str(arg1, arg0)"), arguments))
        == "string arg1 of i32 arg0"
    )
    for text, reason in (
        ("arg2", "is a float"),
        ("ret", r"3 arguments \(arg0 to arg2\), and no ret"),
    ):
        with pytest.raises(ValueRefused, match=reason):
            usdt_recipe(parse_expression(text), arguments)


def test_a_syscall_has_only_its_own_arguments():
    assert (
        short(syscall_recipe(parse_expression("str(arg1, ret)"), "read", 3))
        == "string arg1 of i64 ret"
    )
    with pytest.raises(ValueRefused, match=r"close has 1 argument \(arg0\) and ret, but no arg1"):
        syscall_recipe(parse_expression("arg1"), "close", 1)
