# This tells PyInstaller how to make the folder that the launcher unpacks. binary/build runs it.
import os
import platform
import sysconfig
from pathlib import Path

from PyInstaller.utils.hooks import (
    collect_data_files,
    collect_dynamic_libs,
    collect_submodules,
    copy_metadata,
)

from xprobe.collectors.bpf.bcc_loader import load_bcc
from xprobe.native import native_path

# Only bcc is put on the path, because the system's other packages would shadow this environment's.
only_bcc = Path(workpath, "only-bcc")
only_bcc.mkdir(exist_ok=True)
(only_bcc / "bcc").unlink(missing_ok=True)
(only_bcc / "bcc").symlink_to(Path(load_bcc().__file__).parent)
mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
libbcc = next(Path(path) for path in mapped if "/libbcc.so" in path).with_name("libbcc.so.0")

analysis = Analysis(
    [os.path.join(SPECPATH, "entry.py")],
    pathex=[str(only_bcc)],
    binaries=[
        (str(libbcc), "."),
        (os.path.join(sysconfig.get_path("scripts"), "py-spy"), "."),
        *collect_dynamic_libs("capstone"),
    ],
    datas=[
        *collect_data_files("xprobe", excludes=["**/__pycache__", "_native"]),
        (str(native_path("")), "xprobe/_native"),
        # A launched command's own Python runs these.
        *collect_data_files("xprobe", True, includes=["_annotations.py", "agent/site/*.py"]),
        *copy_metadata("xprobe"),
        *copy_metadata("textual"),
    ],
    hiddenimports=[
        "bcc",
        *collect_submodules("xprobe"),
        f"system_calls.tables.{platform.machine().replace('aarch64', 'arm64')}",
        *collect_submodules("shellingham"),
        # Textual imports its widgets by name.
        *collect_submodules("textual.widgets"),
    ],
    excludes=[
        *("_hashlib", "_ssl", "curses", "readline", "setuptools", "tkinter"),
        *("zstandard._cffi", "zstandard.backend_cffi"),
    ],
    module_collection_mode={"bcc": "pyz+py"},
)
program = EXE(PYZ(analysis.pure), analysis.scripts, exclude_binaries=True, name="xprobe")
COLLECT(program, analysis.binaries, analysis.datas, name="bundle")
sources = (source for _, source, _ in [*analysis.pure, *analysis.binaries])
Path(workpath, "sources.txt").write_text("".join(f"{path}\n" for path in sources))
