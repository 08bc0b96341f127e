"""Finds the CUDA libraries that a process has loaded, and the CUPTI that it could load.

All paths are as the process sees them.
"""

import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from xprobe.errors import XprobeError
from xprobe.target.binary.elf import Elf
from xprobe.target.linux import open_regular
from xprobe.target.process.process import DELETED, Process

MAJORS = (13, 12)
_DRIVER = re.compile(r"libcuda\.so(\.\d+)*")
_CUPTI = re.compile(r"libcupti(-\w+)?\.so(\.[\d.]+)?")
# These carry the toolkit's major in their names.
_TOOLKIT = re.compile(r"lib(cudart|cublas|nvrtc)(-\w+)?\.so\.(\d+)[\d.]*")
_FIRST_DRIVER_FOR_13 = 580
_BESIDE_THE_RUNTIME = (
    ".",
    "../../cuda_cupti/lib",
    "../extras/CUPTI/lib64",
    "../../../extras/CUPTI/lib64",
)
_IN_A_TOOLKIT = ("extras/CUPTI/lib64", "lib64", "lib", "targets/*/lib")
_IN_PYTHON = ("nvidia/cu1[23]/lib", "nvidia/cuda_cupti/lib")


class CudaUse:
    """Describes the CUDA libraries of a process, or with no process, those of xprobe's host."""

    def __init__(
        self, process: Process | None, environment: Mapping[bytes, bytes] | None = None
    ) -> None:
        self._process = process
        self.root = process.root if process else "/"
        self._mapped: list[str] = []
        if process:
            paths = dict.fromkeys(
                mapping.path for mapping in process.mappings() if mapping.executable
            )
            self._mapped = [process.path_inside(path).removesuffix(DELETED) for path in paths]
        self._environment = environment or (process.environment() if process else os.environb)
        self.driver, self.cupti = self._mapped_like(_DRIVER), self._mapped_like(_CUPTI)
        self.runtime = self._mapped_like(_TOOLKIT)

    @property
    def uses_cuda(self) -> bool:
        return bool(self.driver or self.runtime)

    @property
    def major(self) -> int | None:
        """Returns CUDA's major version. It is unknown if the runtime is linked statically."""
        found = _TOOLKIT.fullmatch(os.path.basename(self.runtime or ""))
        return int(found[3]) if found else None

    def could_load_driver(self) -> bool:
        with suppress(OSError), open(open_regular("/etc/ld.so.cache", self.root), "rb") as cache:
            if b"/libcuda.so.1\0" in cache.read(64 << 20):
                return True
        return bool(self.driver or any(self._files(self._library_folders(), "libcuda.so.1")))

    def cupti_candidates(self) -> list[str]:
        """Returns the paths of the CUPTI libraries that could be used, best first.

        A process can hold only one CUPTI, so one that is mapped is the only choice.
        """
        if self.cupti:
            return [self.cupti]
        if chosen := os.environ.get("XPROBE_CUPTI_PATH"):
            return [os.path.abspath(chosen)]
        majors = self._usable_majors()
        found: dict[tuple[int, int], str] = {}
        for folder in self._cupti_folders():
            for major in majors:
                for path, identity in self._files([folder], f"libcupti.so.{major}"):
                    found.setdefault(identity, path)
        return list(found.values())

    def _usable_majors(self) -> list[int]:
        """Returns the runtime's major version, or if that is unknown, all that the driver runs."""
        if self.major:
            return [self.major]
        version = re.search(r"\.so\.(\d{3,})\.", self.driver or "")
        if version and int(version[1]) < _FIRST_DRIVER_FOR_13:
            return [major for major in MAJORS if major < 13]
        return list(MAJORS)

    def _cupti_folders(self) -> Iterator[str]:
        """Yields glob patterns of the folders that may hold CUPTI, the likeliest first."""
        for library in filter(None, (self.runtime, self.driver)):
            folder = glob.escape(os.path.dirname(library))
            yield from (os.path.normpath(f"{folder}/{place}") for place in _BESIDE_THE_RUNTIME)
        paths = self._mapped if self._process else sys.path
        packages = (re.match(r".*/(site|dist)-packages", path) for path in paths)
        for folder in dict.fromkeys(found[0] for found in packages if found):
            yield from (f"{glob.escape(folder)}/{place}" for place in _IN_PYTHON)
        yield from self._library_folders()
        toolkits = []
        for variable in (b"CUDA_HOME", b"CUDA_PATH", b"CONDA_PREFIX"):
            toolkits += self._folders_in(variable)
        for nvcc, _ in self._files(self._folders_in(b"PATH"), "nvcc"):
            toolkits.append(glob.escape(os.path.dirname(os.path.dirname(nvcc))))
        for toolkit in (*toolkits, "/usr/local/cuda*", "/opt/cuda"):
            yield from (f"{toolkit}/{place}" for place in _IN_A_TOOLKIT)

    def _library_folders(self) -> list[str]:
        """Returns glob patterns of the folders in which the loader looks for libraries."""
        folders = self._folders_in(b"LD_LIBRARY_PATH")
        with suppress(XprobeError, OSError):
            if self._process:
                program = self._process.link("exe")
                run_paths = Elf(self._process.open_program(), program).run_paths(program)
                folders += map(glob.escape, run_paths)
        return [*folders, "/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/lib/wsl/lib"]

    def _folders_in(self, variable: bytes) -> list[str]:
        folders = filter(None, os.fsdecode(self._environment.get(variable, b"")).split(":"))
        here = self._process.link("cwd") if self._process else os.getcwd()
        return [glob.escape(os.path.normpath(os.path.join(here, folder))) for folder in folders]

    def _files(self, folders: list[str], name: str) -> Iterator[tuple[str, tuple[int, int]]]:
        """Yields each path at which the file exists, with its device and inode."""
        for folder in folders:
            for path in self._expand(folder):
                with (
                    suppress(OSError),
                    open(open_regular(f"{path}/{name}", self.root), "rb", 0) as file,
                ):
                    status = os.fstat(file.fileno())
                    yield f"{path}/{name}", (status.st_dev, status.st_ino)

    def _expand(self, folder: str) -> list[str]:
        if not glob.has_magic(folder):
            return [folder]
        return [
            f"/{path}" for path in sorted(glob.glob(folder.lstrip("/"), root_dir=Path(self.root)))
        ]

    def _mapped_like(self, pattern: re.Pattern[str]) -> str | None:
        return next(
            (path for path in self._mapped if pattern.fullmatch(os.path.basename(path))), None
        )
