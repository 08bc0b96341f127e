"""What a process has of CUDA, and where it could find more. Paths are as it sees them."""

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
    """With no process, it is of this host as xprobe sees it."""

    def __init__(
        self, process: Process | None, environment: Mapping[bytes, bytes] | None = None
    ) -> None:
        self._process = process
        self.root = process.root if process else "/"
        self._mapped: list[str] = []
        if process:
            paths = dict.fromkeys(each.path for each in process.mappings() if each.executable)
            self._mapped = [process.path_inside(each).removesuffix(DELETED) for each in paths]
        self._environment = environment or (process.environment() if process else os.environb)
        self.driver, self.cupti = self._mapped_like(_DRIVER), self._mapped_like(_CUPTI)
        self.runtime = self._mapped_like(_TOOLKIT)

    @property
    def uses_cuda(self) -> bool:
        return bool(self.driver or self.runtime)

    @property
    def major(self) -> int | None:
        """Unknown where the runtime is linked statically."""
        found = _TOOLKIT.fullmatch(os.path.basename(self.runtime or ""))
        return int(found[3]) if found else None

    def could_load_driver(self) -> bool:
        with suppress(OSError), open(open_regular("/etc/ld.so.cache", self.root), "rb") as cache:
            if b"/libcuda.so.1\0" in cache.read(64 << 20):
                return True
        return bool(self.driver or any(self._files(self._library_folders(), "libcuda.so.1")))

    def cupti_candidates(self) -> list[str]:
        """Best first. A process can hold only one, so a mapped one is the only choice."""
        if self.cupti:
            return [self.cupti]
        if chosen := os.environ.get("XPROBE_CUPTI_PATH"):
            return [os.path.abspath(chosen)]
        version = re.search(r"\.so\.(\d{3,})\.", self.driver or "")
        is_old_driver = version and int(version[1]) < _FIRST_DRIVER_FOR_13
        majors = [self.major] if self.major else MAJORS[bool(is_old_driver) :]
        found: dict[tuple[int, int], str] = {}
        for folder in self._cupti_folders():
            for major in majors:
                for path, identity in self._files([folder], f"libcupti.so.{major}"):
                    found.setdefault(identity, path)
        return list(found.values())

    def _cupti_folders(self) -> Iterator[str]:
        for library in filter(None, (self.runtime, self.driver)):
            folder = glob.escape(os.path.dirname(library))
            yield from (os.path.normpath(f"{folder}/{each}") for each in _BESIDE_THE_RUNTIME)
        places = self._mapped if self._process else sys.path
        packages = (re.match(r".*/(site|dist)-packages", each) for each in places)
        for folder in dict.fromkeys(each[0] for each in packages if each):
            yield from (f"{glob.escape(folder)}/{each}" for each in _IN_PYTHON)
        yield from self._library_folders()
        named = [
            each
            for name in (b"CUDA_HOME", b"CUDA_PATH", b"CONDA_PREFIX")
            for each in self._folders_in(name)
        ]
        compilers = [
            os.path.dirname(os.path.dirname(each))
            for each, _ in self._files(self._folders_in(b"PATH"), "nvcc")
        ]
        for toolkit in (*named, *map(glob.escape, compilers), "/usr/local/cuda*", "/opt/cuda"):
            yield from (f"{toolkit}/{each}" for each in _IN_A_TOOLKIT)

    def _library_folders(self) -> list[str]:
        folders = self._folders_in(b"LD_LIBRARY_PATH")
        with suppress(XprobeError, OSError):
            if self._process:
                program = self._process.link("exe")
                own = Elf(self._process.open_program(), program).run_paths
                folders += [
                    glob.escape(re.sub(r"\$\{?ORIGIN\}?", lambda _: os.path.dirname(program), each))
                    for each in own
                ]
        return [*folders, "/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/lib/wsl/lib"]

    def _folders_in(self, variable: bytes) -> list[str]:
        folders = filter(None, os.fsdecode(self._environment.get(variable, b"")).split(":"))
        here = self._process.link("cwd") if self._process else os.getcwd()
        return [glob.escape(os.path.normpath(os.path.join(here, each))) for each in folders]

    def _files(self, folders: list[str], name: str) -> Iterator[tuple[str, tuple[int, int]]]:
        """Each path, and the device and inode that it leads to."""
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
            f"/{each}" for each in sorted(glob.glob(folder.lstrip("/"), root_dir=Path(self.root)))
        ]

    def _mapped_like(self, pattern: re.Pattern[str]) -> str | None:
        return next(
            (each for each in self._mapped if pattern.fullmatch(os.path.basename(each))), None
        )
