"""Compiles expressions for a program on disk, and words the recipes for the tests to compare."""

import os

from xprobe.selectors import parse_selector
from xprobe.target.code.binary import Binary
from xprobe.target.code.function_lookup import find_functions
from xprobe.target.process.images import Image
from xprobe.target.process.process import Process
from xprobe.target.values.compiler import function_recipe
from xprobe.target.values.recipe import Argument, Constant, Register
from xprobe.target.values.refusal import ValueRefused
from xprobe.values.expressions import parse_expression

from support import TARGETS

JOBS = "jobs.c", TARGETS / "jobs_queue.c", TARGETS / "jobs_other.c"


class Program:
    def __init__(self, path, pid=None):
        self.binary = Binary(Image(Process(pid or os.getpid()), str(path), []))

    def recipe(self, function, text):
        (found,) = find_functions(self.binary, [parse_selector(f"uprobe:a:{function}")], [])
        return function_recipe(parse_expression(text), self.binary, found)

    def read(self, function, text):
        """Returns a recipe in short, or the reason why there is none."""
        try:
            return short(self.recipe(function, text))
        except ValueRefused as refusal:
            return str(refusal)


def short(recipe):
    """Words a recipe, as in "i32 [[rdi+8]:8+4]:4" for 4 bytes behind two loads."""
    if recipe.type == "string":
        length = f" of {_number(recipe.length)}" if recipe.length else ""
        most = f" within {recipe.most_bytes}" if recipe.most_bytes else ""
        return f"string {_steps(recipe.word)}{length}{most}"
    return _number(recipe.word, {"real": "f", "boolean": "b"}.get(recipe.type))


def _number(word, letter=None):
    return f"{letter or 'ui'[word.is_signed]}{word.bits} {_steps(word)}"


def _steps(word):
    match word.start:
        case Register(name):
            text = name
        case Argument(number):
            text = f"arg{number}"
        case Constant(number):
            text = str(number)
        case _:
            text = "ret"
    for load in word.loads:
        text = f"[{text}{load.offset:+}]:{load.bytes}"
    return (
        text + (f"{word.addend:+}" if word.addend else "") + (f">>{word.shift}" * bool(word.shift))
    )
