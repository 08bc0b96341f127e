"""Reads and writes eBPF maps, through the functions of libbpf that every bcc wraps."""

import ctypes
import errno
import os
from collections.abc import Callable, Mapping
from typing import Any

from xprobe.collectors.bpf.bcc_loader import load_bcc
from xprobe.target.linux import MACHINE, syscall_numbers

_BPF_ANY, _BPF_NOEXIST = 0, 1


class Map:
    """Gives access to one map whose keys are integers. Values are ctypes objects."""

    def __init__(self, fd: int, key_type: Any = ctypes.c_uint32) -> None:
        self._fd, self._key_type = fd, key_type
        self._lib = load_bcc().lib

    def read(self, key: int, value: Any) -> bool:
        """Fills in `value`, and returns whether the key was there."""
        return self._call(self._lib.bpf_lookup_elem, key, ctypes.byref(value))

    def write(self, key: int, value: Any, must_be_new: bool = False) -> None:
        """Stores `value`. With `must_be_new`, raises FileExistsError if the key is there."""
        flags = _BPF_NOEXIST if must_be_new else _BPF_ANY
        self._call(self._lib.bpf_update_elem, key, ctypes.byref(value), flags)

    def delete(self, key: int) -> bool:
        """Removes a key, and returns whether it was there."""
        return self._call(self._lib.bpf_delete_elem, key)

    def _call(self, function: Callable[..., int], key: int, *arguments: object) -> bool:
        """Returns False if the key is missing, and raises OSError for any other failure."""
        if function(self._fd, ctypes.byref(self._key_type(key)), *arguments) >= 0:
            return True
        number = ctypes.get_errno()
        if number == errno.ENOENT:
            return False
        raise OSError(number, os.strerror(number))


def store_roles(roles: Map, syscalls: Mapping[int, str]) -> None:
    """Fills an array by syscall number. `syscalls` has the names for each value, with spaces."""
    numbers = syscall_numbers(MACHINE)
    for role, names in syscalls.items():
        for name in numbers.keys() & names.split():
            roles.write(numbers[name], ctypes.c_uint32(role))
