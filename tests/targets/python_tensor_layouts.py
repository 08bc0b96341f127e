"""Passes stand-ins for tensors to a function, laid out as by the named release of PyTorch.

Three are well formed, and then come three from a release that has moved the fields.
"""

import ctypes
import struct
import sys

IS_OLD = sys.argv[1] == "2.1"
CPU, CUDA = 0, 1
GETSET_SLOT, IS_IMMUTABLE = 73, 1 << 8
KEPT = []


def address_of(data):
    KEPT.append(ctypes.create_string_buffer(data))
    return ctypes.addressof(KEPT[-1])


def native_base():
    """Returns a type that seems to be written in C, whose getters must never be called."""
    getters = b"".join(struct.pack("P32x", address_of(name)) for name in (b"shape", b"device"))
    slots = struct.pack("iP16x", GETSET_SLOT, address_of(getters + bytes(40)))
    name = address_of(b"torch._C._TensorBase" if IS_OLD else b"torch._C.TensorBase")
    make = ctypes.pythonapi.PyType_FromSpec
    make.restype, make.argtypes = ctypes.py_object, [ctypes.c_void_p]
    return make(address_of(struct.pack("PiiIP", name, 48, 0, IS_IMMUTABLE, address_of(slots))))


def tensor(device=CPU, index=-1, before=(), sizes=(3, 7)):
    """Returns a tensor with the words `before` ahead of its count of dimensions."""
    thing = BASE()
    place = (1, device, index) if IS_OLD else (device, index, 1)
    words = [0] * 8 + [id(thing), *before, len(sizes), *sizes, *[0] * (10 - len(sizes)), 0, 21]
    fields = struct.pack(f"{len(words)}qH3b2x", *words, 6, *place)
    ctypes.c_void_p.from_address(id(thing) + 24).value = address_of(fields)
    return thing


def probe(x):
    pass


BASE = native_base()
probe(tensor())
probe(tensor(CUDA, 0))
probe(tensor(CUDA, 3))
probe(tensor(before=[0]))
probe(tensor(before=[8]))
probe(tensor(sizes=(8, 1, 1, 1, 1, 1)))
print("done")
