"""Lets commands share a group of flags, for which typer has no means of its own."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any


def with_flag_groups(command: Callable[..., int]) -> Callable[..., int]:
    """Shows typer the fields of each dataclass that a command takes, in place of that parameter."""
    groups: dict[str, Any] = {}
    parameters = []
    for name, own in inspect.signature(command).parameters.items():
        shown = [own]
        if isinstance(own.annotation, type) and is_dataclass(own.annotation):
            groups[name] = own.annotation
            shown = list(inspect.signature(own.annotation).parameters.values())
        parameters += [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in shown]

    @functools.wraps(command)
    def run(**given: Any) -> int:
        for name, group in groups.items():
            fields = inspect.signature(group).parameters
            given[name] = group(**{field: given.pop(field) for field in fields})
        return command(**given)

    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
