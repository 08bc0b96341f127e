"""What the single-file xprobe runs, once it is unpacked."""

import os
import sys


def restore_environment() -> None:
    """The dynamic loader has read the bundle's library path by now, so nothing need inherit it."""
    if (fd := os.environ.get("XPROBE_ENVIRONMENT_FD")) is None:
        return
    with open(int(fd), "rb") as saved:
        saved.seek(0)
        entries = [each.partition(b"=") for each in saved.read().split(b"\0")]
    os.environ.clear()
    os.environb.update({name: value for name, equals, value in entries if name and equals})


restore_environment()
if sys.argv[1:] == ["--licenses"]:
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with open(os.path.join(os.path.dirname(sys.executable), "LICENSES.txt"), "rb") as licenses:
        sys.stdout.buffer.write(licenses.read())
elif sys.argv[1:2] == ["--helper"]:
    import runpy

    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__")
else:
    from xprobe.cli import main

    main()
