"""Finds out, from outside, whether a process runs a web server that `http:request` follows."""

from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.target.process.process import Process
from xprobe.target.runtimes.python import find_interpreter
from xprobe.target.runtimes.python_objects import Objects

# A client of aiohttp does not load the module that is named here.
_MODULES = {"uvicorn.server": "uvicorn", "aiohttp.web": "aiohttp", "gunicorn.arbiter": "gunicorn"}


def find_web_server(process: Process) -> str | None:
    """Names the server that a Python process has imported, if it can be read and has one."""
    with suppress(XprobeError, OSError):
        if (interpreter := find_interpreter(process)) and not interpreter.refusal():
            with open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
                objects = Objects(memory, interpreter)
                modules = objects.modules()
                return next(
                    (name for module, name in _MODULES.items() if objects.lookup(modules, module)),
                    None,
                )
    return None
