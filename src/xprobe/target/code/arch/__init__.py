"""Holds what differs between instruction sets, in one module for each."""

from functools import cache

from xprobe.target.code.arch.arm64 import Arm64
from xprobe.target.code.arch.base import Architecture
from xprobe.target.code.arch.x86_64 import X86_64


@cache
def architecture(machine: str) -> Architecture:
    return {"x86_64": X86_64, "aarch64": Arm64}[machine]()
