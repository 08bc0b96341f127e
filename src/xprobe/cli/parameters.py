"""Finds the parameters of the probes that `validate` shows."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from xprobe.cli.results import DescribedProbe
from xprobe.collectors.ebpf.parameters import (
    MOST_DESCRIBED,
    Description,
    FunctionDescriber,
    syscall_description,
    usdt_parameters,
)
from xprobe.collectors.protocol import Parameter
from xprobe.errors import XprobeError
from xprobe.events import Probe
from xprobe.target.binary.names import FunctionName
from xprobe.target.binary.usdt import usdt_sites
from xprobe.target.code.binary import Binary
from xprobe.target.process.image_lookup import file_at
from xprobe.target.process.images import mapped_images
from xprobe.target.process.process import Process
from xprobe.target.runtimes.python import find_interpreter
from xprobe.target.runtimes.python_functions import loaded_functions


def described(probes: Sequence[Probe], process: Process) -> list[DescribedProbe]:
    """Returns the probes with their parameters, where those are known and the probes are few."""
    functions = FunctionDescriber(with_fields=True)
    are_few = sum(probe.kind != "syscall" for probe in probes) <= MOST_DESCRIBED

    @cache
    def binary_at(path: str) -> Binary | None:
        mapped = (image for image in mapped_images(process) if image.label == path)
        image = next(mapped, None) or file_at(process, path)
        return Binary(image) if image else None

    def describe(probe: Probe) -> Description | None:
        if probe.kind == "syscall":
            return syscall_description(probe.name)
        if are_few and probe.kind == "python":
            return _python_description(probe, process)
        binary = binary_at(probe.binary) if are_few and probe.binary else None
        address = binary.elf.address_at(probe.offset) if binary and probe.offset else None
        if binary is None or address is None:
            return None
        if probe.kind == "usdt":
            sites = [site for site in usdt_sites(binary.elf) if site.address == address]
            return Description(usdt_parameters(binary, sites))
        name = FunctionName(probe.symbols[0].partition("@")[0]) if probe.symbols else None
        return functions.describe(binary, address, name)

    results = []
    for probe in probes:
        fields = probe.model_dump(exclude_unset=True)
        with suppress(XprobeError):
            if description := describe(probe):
                fields |= description.fields
        results.append(DescribedProbe(**fields))
    return results


def _python_description(probe: Probe, process: Process) -> Description | None:
    """Describes a Python probe, if it stands for just one of the functions that are loaded."""
    interpreter = find_interpreter(process)
    if not interpreter or not probe.symbols or len(probe.symbols) > 1:
        return None
    (name,) = probe.symbols
    loaded = loaded_functions(interpreter, lambda module: name.startswith(f"{module}:"))
    found = {function.parameters for function in loaded if function.name == name}
    if len(found) != 1:
        return None
    return Description([Parameter(name=each) for each in found.pop()])
