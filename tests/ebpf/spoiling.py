"""Spoils eBPF programs on their way to the real verifier.

As a script it runs xprobe so: `python spoiling.py NAME,NAME xprobe ARGUMENTS...`.
"""

import struct
import sys

from xprobe.cli import main
from xprobe.collectors.ebpf.kernel import bpf as kernel
from xprobe.collectors.ebpf.kernel import callbacks

# An `exit` with no return value, which every verifier refuses.
UNVERIFIABLE = callbacks.Linked(struct.pack("<Q", 0x95), [])


def spoiling_loader(names):
    real = kernel.load_program

    def load(name, program, kind):
        return real(name, UNVERIFIABLE if name in names else program, kind)

    return load


if __name__ == "__main__":
    kernel.load_program = spoiling_loader(sys.argv[1].split(","))
    del sys.argv[:2]
    main()
