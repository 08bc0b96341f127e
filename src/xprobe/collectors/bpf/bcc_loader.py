"""Loads the distribution's bcc, and compiles with it on a host that has no kernel headers."""

import atexit
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from glob import glob
from types import ModuleType
from typing import Any

from xprobe import progress
from xprobe.collectors.bpf.failures import compile_failure
from xprobe.errors import Code, XprobeError
from xprobe.exhaustion import as_exhaustion
from xprobe.native import native_path
from xprobe.target.linux import MACHINE, memfd_create

_SYSTEM_PACKAGES = ("/usr/lib/python3/dist-packages", "/usr/lib*/python3*/site-packages")
_INSTALL = (
    "Install it: `sudo apt-get install python3-bpfcc` (Debian, Ubuntu) or "
    "`sudo dnf install python3-bcc` (Fedora, RHEL). The PyPI package called bcc is unrelated."
)


@cache
@progress.step("loading bcc")
def load_bcc() -> ModuleType:
    """Imports the system's bcc package, without putting its folder on `sys.path`.

    The other packages in that folder would shadow this environment's.
    """
    if "XPROBE_BCC_PATH" in os.environ:
        folders = [os.environ["XPROBE_BCC_PATH"]]
    else:
        folders = sys.path + [
            found for pattern in _SYSTEM_PACKAGES for found in sorted(glob(pattern))
        ]
    reason = "is not installed"
    for folder in filter(os.path.isabs, folders):
        if os.path.isfile(f"{folder}/bcc/libbcc.py"):
            try:
                return _import(f"{folder}/bcc/__init__.py")
            except Exception as error:
                reason = f"in {folder} does not load ({error})"
                for name in [name for name in sys.modules if name.partition(".")[0] == "bcc"]:
                    del sys.modules[name]
                if exhaustion := as_exhaustion(error):
                    raise exhaustion from None
    raise XprobeError(Code.COLLECTOR_UNAVAILABLE, f"bcc {reason}.", [_INSTALL])


def _import(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("bcc", path)
    assert spec
    assert spec.loader
    module = sys.modules["bcc"] = importlib.util.module_from_spec(spec)
    # bcc was written for the system's Python, and a newer one warns about its style.
    with warnings.catch_warnings(action="ignore"):
        spec.loader.exec_module(module)
    return module


def compile_programs(
    files: Sequence[str], definitions: Mapping[str, int], machine: str = MACHINE
) -> Any:
    """Compiles common.c and `files`. Returns a `bcc.BPF` with maps but no program loaded."""
    return compile_alone(("common.c", *files), definitions, machine)


def compile_alone(
    files: Sequence[str], definitions: Mapping[str, int], machine: str = MACHINE
) -> Any:
    """Does the same for files that need neither common.c nor its maps."""
    bcc, folder = load_bcc(), native_path("bpf")
    source = b"".join((folder / name).read_bytes() for name in files)
    flags = [f"-I{folder}", f"-DXP_ARCH_{machine.upper()}", "-Wno-macro-redefined"]
    flags += [f"-D{name}={value}" for name, value in definitions.items()]
    with _environment("BCC_KERNEL_SOURCE", str(folder)), _explaining_failure():
        module = bcc.BPF(text=source, cflags=flags, allow_rlimit=False)
    # bcc's clean-up needs tracefs. Every descriptor is closed by xprobe, or by the kernel.
    atexit.unregister(module.cleanup)
    return module


def program_names(module: Any) -> list[str]:
    """Returns the names of the programs in a result of `compile_programs`."""
    lib = load_bcc().lib
    count = lib.bpf_num_functions(module.module)
    return [lib.bpf_function_name(module.module, index).decode() for index in range(count)]


def bcc_version() -> str:
    """Returns bcc's release, which some distributions leave out."""
    return str(getattr(load_bcc(), "__version__", "")) or "of an unknown release"


@contextmanager
def _explaining_failure() -> Iterator[None]:
    """Puts what libbcc prints about a failure into the error, and keeps it off the terminal."""
    sys.stderr.flush()
    saved, log = os.dup(2), memfd_create("bcc-log")
    os.dup2(log, 2)
    try:
        yield
    except Exception as error:
        printed = os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace")
        raise compile_failure(bcc_version(), printed or str(error)) from None
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(log)


@contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    """Sets an environment variable for the duration of a `with` block."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
        if before is not None:
            os.environ[name] = before
