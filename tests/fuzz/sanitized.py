"""The drain, built with ASan and UBSan, and how to start a Python that can load it."""

import subprocess
from pathlib import Path

from support import FIXED_LAYOUT, sanitizer_flags

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "native"


def build_drain(folder):
    if not (library := folder / "libxprobe_drain.so").exists():
        # Unoptimised, each read of the ring in the source is one in the program.
        flags = ["-O0", "-D_GNU_SOURCE", "-shared", "-fPIC", *sanitizer_flags("address,undefined")]
        flags += [f"-I{NATIVE}/bpf", f"-I{NATIVE}/cupti_agent"]
        sources = [
            *NATIVE.glob("drain/*.c"),
            *NATIVE.glob("drain/sources/*.c"),
            HERE / "scribble.c",
        ]
        sources.append(NATIVE / "cupti_agent/python/regex.c")
        subprocess.run(["gcc", *flags, *sources, "-o", library], check=True)
    return library


def with_sanitizers(command):
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    options = "ASAN_OPTIONS=detect_leaks=0:hard_rss_limit_mb=3000:quarantine_size_mb=64"
    return [*FIXED_LAYOUT, "env", f"LD_PRELOAD={runtime}", options, *command]
