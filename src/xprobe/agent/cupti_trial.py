"""Loads a CUPTI, and prints its result code and version. It is a program, as CUPTI may crash."""

import ctypes
import os
import resource
import sys


def try_cupti(path: str, driver: str, uid: str, gid: str, subscribes: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The target chose the library, so it runs as the target's user.
    if int(uid) != os.getuid():
        os.setgroups([])
        os.setgid(int(gid))
        os.setuid(int(uid))
    try:
        if driver:
            ctypes.CDLL(driver, ctypes.RTLD_GLOBAL)
        cupti = ctypes.CDLL(path, os.RTLD_LAZY)
    except OSError as error:
        sys.exit(str(error.__cause__ or error))
    version, handle = ctypes.c_uint32(), ctypes.c_void_p()
    callback = ctypes.CFUNCTYPE(None)(lambda: None)
    result = cupti.cuptiGetVersion(ctypes.byref(version))
    if not result and subscribes:
        result = cupti.cuptiSubscribe(ctypes.byref(handle), callback, None)
    print(result, version.value, flush=True)
    os._exit(0)


if __name__ == "__main__":
    try_cupti(*sys.argv[1:])
