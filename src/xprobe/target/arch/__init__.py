"""What differs between instruction sets, a module each."""

from functools import cache

from xprobe.target.arch.arm64 import Arm64
from xprobe.target.arch.base import Architecture
from xprobe.target.arch.x86_64 import X86_64


@cache
def architecture(machine: str) -> Architecture:
    return {"x86_64": X86_64, "aarch64": Arm64}[machine]()
