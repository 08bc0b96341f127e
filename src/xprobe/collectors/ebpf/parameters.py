"""Describes what `--value` can read from a function, a USDT probe or a syscall."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xprobe.collectors.ebpf.probes.syscalls import argument_counts
from xprobe.collectors.protocol import Parameter
from xprobe.target.binary.names import FunctionName
from xprobe.target.binary.usdt import UsdtSite
from xprobe.target.code.binary import Binary
from xprobe.target.dwarf.sections import DamagedDebugInfo, NoDebugInfo
from xprobe.target.values.compiler import argument_number
from xprobe.target.values.evaluation import Typed, member_of, past_reference, recipe_of
from xprobe.target.values.places import Nowhere
from xprobe.target.values.refusal import ValueRefused
from xprobe.target.values.signatures import Variable, signature_at

# Reading DWARF takes time, so no command describes more functions than this, or for longer.
MOST_DESCRIBED = 100
_MOST_SECONDS = 3


@dataclass
class Description:
    parameters: list[Parameter]
    result: Parameter | None = None

    @property
    def fields(self) -> dict[str, Any]:
        """Returns it as fields of a listing or a probe, without a result that does not apply."""
        return {"parameters": self.parameters} | ({"result": self.result} if self.result else {})


class FunctionDescriber:
    """Describes the functions of one command, until its time is up."""

    def __init__(self, with_fields: bool) -> None:
        self._with_fields = with_fields
        self._deadline = time.monotonic() + _MOST_SECONDS

    def describe(
        self, binary: Binary, address: int, name: FunctionName | None
    ) -> Description | None:
        """Returns a function's parameters and result, or None if they are not known."""
        if time.monotonic() < self._deadline:
            with suppress(NoDebugInfo, DamagedDebugInfo), binary.debug_info.reading():
                signature = signature_at(binary, address, name)
                result = signature.result
                return Description(
                    [self._parameter(variable) for variable in signature.parameters],
                    None if result.type.kind == "void" else self._described(result),
                )
        return None

    def _parameter(self, variable: Variable) -> Parameter:
        name = variable.name
        if name and name != "ret" and argument_number(name) is None:
            return self._described(variable)
        problem = (
            f"In an expression, {name} is not the parameter of that name."
            if name
            else "One parameter has no name."
        )
        reason = f"{problem} Read it by its position."
        return Parameter(name=name or "", type=variable.type.spelling, unreadable=reason)

    def _described(self, variable: Variable) -> Parameter:
        term = Typed(variable.name or "", variable.type, variable.place)
        parameter = _parameter_of(term, term.text)
        is_time_left = time.monotonic() < self._deadline
        if self._with_fields and is_time_left and not parameter.unreadable:
            with suppress(NoDebugInfo):
                if fields := _fields_of(term):
                    parameter.fields = fields
        return parameter


def _parameter_of(term: Typed, name: str) -> Parameter:
    """Describes a term, with the reason if neither it nor any part of it can be read."""
    parameter = Parameter(name=name, type=term.type.spelling)
    try:
        if isinstance(term.place, Nowhere):
            raise ValueRefused(f"{term.text} {term.place.reason}.")
        term = past_reference(term)
        if term.type.kind not in ("record", "array"):
            recipe_of(term)
    except ValueRefused as refusal:
        parameter.unreadable = str(refusal)
    return parameter


def _fields_of(term: Typed) -> list[Parameter]:
    """Returns the fields of a record, or of the one that a pointer or a reference leads to."""
    term = past_reference(term)
    record = term.type.target if term.type.kind == "pointer" else term.type
    fields = []
    for name, field in record.fields.items() if record.kind == "record" else ():
        # A class's pointer to its virtual functions has a name such as _vptr.Job.
        if field and not field.is_base and name.isidentifier():
            try:
                fields.append(_parameter_of(member_of(term, name), name))
            except ValueRefused as refusal:
                fields.append(Parameter(name=name, unreadable=str(refusal)))
            fields[-1].type = field.type.spelling
    return fields


def usdt_parameters(binary: Binary, sites: Sequence[UsdtSite]) -> list[Parameter]:
    """Returns the arguments of a probe. One has no type if the probe's sites differ on it."""
    each_site = (
        site.arguments(binary.elf, lambda name: binary.symbols.variable(name)) for site in sites
    )
    parameters = []
    for number, arguments in enumerate(zip(*each_site, strict=False)):
        parameter = Parameter(name=f"arg{number}")
        types = {
            f"{'i' if each.signed else 'u'}{8 * each.size}" for each in arguments if each.operand
        }
        if len(types) == 1:
            parameter.type = types.pop()
        elif not types:
            parameter.unreadable = f"arg{number} is a float, or lies where a probe cannot read it."
        parameters.append(parameter)
    return parameters


def syscall_description(name: str) -> Description:
    parameters = [
        Parameter(name=f"arg{number}") for number in range(argument_counts().get(name, 6))
    ]
    return Description(parameters, Parameter(name="ret"))
