"""Builds the stand-in CUDA libraries, and programs on them, from NVIDIA's real headers."""

import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

HERE = Path(__file__).parent
WORKLOAD = HERE.parents[1] / "gpu_check/workload.cu"
_WHEELS = Path(distribution("nvidia-nvtx").locate_file("nvidia"))
_OLDEST = Path(sys.prefix, "cuda-12.0/nvidia")
CUDA_13 = _WHEELS / "cu13"
# The wheels of CUPTI and of the runtime.
RELEASES = {
    "12.0": (_OLDEST / "cuda_cupti", _OLDEST / "cuda_runtime"),
    "12.9": (_WHEELS / "cuda_cupti", _WHEELS / "cuda_runtime"),
    "13.0": (CUDA_13, CUDA_13),
}
if platform.machine() != "x86_64":
    del RELEASES["12.0"]

# This line makes feed.c wait until the agent has flushed all that came before.
AWAIT_FLUSH = "ask |stand_in_await_flush"


def real_cupti(release):
    """Returns the path of NVIDIA's own CUPTI of that release."""
    return RELEASES[release][0] / f"lib/libcupti.so.{release[:2]}"


def call_ids(release, api):
    """Returns CUPTI's number for each call of the "runtime" or the "driver" API."""
    header = (RELEASES[release][0] / f"include/cupti_{api}_cbid.h").read_text()
    return {name: int(number) for name, number in re.findall(r"_CBID_(cu\w+) *= *(\d+)", header)}


@dataclass(frozen=True)
class StandIn:
    """The stand-in libraries for one release of CUDA, and two programs that use them."""

    release: str
    folder: Path

    @property
    def cupti(self):
        return self.folder / f"libcupti.so.{self.release[:2]}"

    @property
    def feed(self):
        return self.folder / "feed"

    @property
    def workload(self):
        return self.folder / "workload"

    def build(self, program_flags=()):
        folder, runtime = self.folder, f"libcudart.so.{self.release[:2]}"
        names = [
            f'[CUPTI_CB_DOMAIN_{api.upper()}_API][{number}] = "{name}",'
            for api in ("runtime", "driver")
            for name, number in call_ids(self.release, api).items()
        ]
        (folder / "call_names.inc").write_text("\n".join(names))
        common = [
            "-O2",
            "-pthread",
            "-D_GNU_SOURCE",
            f"-I{folder}",
            f"-L{folder}",
            "-Wl,-rpath,$ORIGIN",
        ]
        common += [f"-isystem{each}/include" for each in (*RELEASES[self.release], CUDA_13)]
        common += [f'-DCUPTI_PATH="{self.cupti}"']
        library, driver = ["-shared", "-fPIC"], "-l:libcuda.so.1"
        for output, command in {
            "libcuda.so.1": ["gcc", HERE / "driver.c", *library, "-Wl,-soname,libcuda.so.1"],
            self.cupti.name: ["gcc", HERE / "cupti.c", *library, driver],
            runtime: ["gcc", HERE / "runtime.c", *library, driver],
            "feed": ["gcc", HERE / "feed.c", driver, *program_flags],
            "workload": ["g++", "-xc++", WORKLOAD, "-rdynamic", f"-l:{runtime}"],
        }.items():
            subprocess.run([*command, *common, "-ldl", "-o", folder / output], check=True)
        return self
