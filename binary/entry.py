"""Starts the single-file xprobe, once the launcher has unpacked it."""

import os
import sys

BUNDLE = os.path.dirname(sys.executable)


def restore_environment() -> None:
    """Restores the environment that the launcher saved, without the bundle's library path.

    The dynamic loader has already read that path, and no child should inherit it.
    """
    if (fd := os.environ.get("XPROBE_ENVIRONMENT_FD")) is None:
        return
    with open(int(fd), "rb") as saved:
        saved.seek(0)
        entries = [entry.partition(b"=") for entry in saved.read().split(b"\0")]
    os.environ.clear()
    os.environb.update({name: value for name, equals, value in entries if name and equals})


def load_backports() -> None:
    """Loads the backports on a glibc before 2.36. No C++ library can be loaded before that."""
    release = (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2].split(".")
    if [int(number) for number in release[:2]] < [2, 36]:
        import ctypes

        ctypes.CDLL(os.path.join(BUNDLE, "libxprobe_backports.so"), os.RTLD_GLOBAL)


restore_environment()
load_backports()
if sys.argv[1:] == ["--licenses"]:
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with open(os.path.join(BUNDLE, "LICENSES.txt"), "rb") as licenses:
        sys.stdout.buffer.write(licenses.read())
elif sys.argv[1:2] == ["--helper"]:
    import runpy

    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__")
else:
    from xprobe.cli import main

    main()
