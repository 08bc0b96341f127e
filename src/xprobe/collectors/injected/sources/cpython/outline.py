"""Explains why the agent could not read a Python value, and proposes what it could read."""

from collections.abc import Iterable
from functools import reduce

from xprobe.agent.layout import XP
from xprobe.collectors.injected.sources.cpython.values import Step, root_of, steps_of
from xprobe.text import close_names, listing, printable, shorten
from xprobe.values import Value

_RUNS_NO_CODE = "and xprobe runs none of the program's code"
_SPECIAL_METHODS = {
    XP.STEP_ATTRIBUTE: "__getattribute__",
    XP.STEP_ITEM: "__getitem__",
    XP.STEP_LENGTH: "__len__",
}
_WITHOUT_OBJECT = {
    XP.WHY_NO_RESULT: "The function raised an exception, or was closed, and so returned nothing.",
    XP.WHY_NO_FRAME: "The function is compiled, as by Cython, which hides its values.",
}


class Outline:
    """Describes the first object at which a value fell short. See `XP_ENTRY_OUTLINE`."""

    def __init__(self, value: Value, position: int, text: str) -> None:
        """Takes the position of the step that could not be taken from the object."""
        self._type, *lines = (printable(shorten(line)) for line in text.split("\n"))

        def names(*marks: str) -> list[str]:
            return list(dict.fromkeys(line[1:] for line in lines if line.startswith(marks)))

        self._attributes = names(".", "!", "?")
        # These attributes are dicts that have the next name, or the last, as a key.
        self._with_next, self._with_last = names("!"), names("?")
        # A key may be a secret, so only one that is close to the user's own is ever shown.
        self._keys = names("[")
        steps = steps_of(value)
        self._path = _follow(root_of(value), steps[:position])
        self._rest = steps[position:]

    def explain(self, why: int) -> str:
        """Returns the sentences that give an `xp_why` in words, and say what would work."""
        if why in _WITHOUT_OBJECT:
            return _WITHOUT_OBJECT[why]
        if not self._type:
            return "The ring was full when the agent reported why."
        return " ".join([f"In the first, {self._reason(why)}.", *self._advice()])

    def _reason(self, why: int) -> str:
        subject = f"{self._path} was of type {self._type}"
        if not self._rest:
            return f"{subject} and had too many digits" if why == XP.WHY_TOO_LARGE else subject
        step = self._rest[0]
        part = step.after(self._type)
        if why == XP.WHY_PROPERTY:
            return f"{part} is a property or a method, {_RUNS_NO_CODE}"
        if why == XP.WHY_OWN_CODE:
            return f"{self._type} has its own {_SPECIAL_METHODS[step.type]}, {_RUNS_NO_CODE}"
        if why == XP.WHY_NOT_STORED:
            return f"{part} is not stored, but would have to be worked out, {_RUNS_NO_CODE}"
        if why == XP.WHY_TOO_LARGE:
            return f"{subject}, and had too many keys that collide"
        if step.type == XP.STEP_LENGTH:
            return f"{subject}, which has no length"
        if step.type == XP.STEP_ATTRIBUTE:
            return f"{subject}, and had no attribute {step.operand}"
        return f"{subject}, and had no item {step.after('')}"

    def _advice(self) -> list[str]:
        if proposals := list(dict.fromkeys(self._proposals())):
            return [f"Try {' or '.join(proposals[:3])}."]
        if self._keys and not self._rest:
            return [f'Read an item of it, as in {self._path}["KEY"].']
        public_first = sorted(self._attributes, key=lambda name: name.startswith("_"))
        return [f"Its stored attributes are {listing(public_first, 8)}."] if public_first else []

    def _proposals(self) -> Iterable[str]:
        """Yields expressions that start from the same object, with names close to the user's."""
        named = [at for at, step in enumerate(self._rest) if isinstance(step.operand, str)]
        if not named:
            return
        for holders, at in ((self._with_next, named[0]), (self._with_last, named[-1])):
            rest = [Step(XP.STEP_ITEM, self._rest[at].operand), *self._rest[at + 1 :]]
            for holder in holders:
                yield _follow(self._path, [Step(XP.STEP_ATTRIBUTE, holder), *rest])
        if named[0] != 0:
            return
        wanted, *later = self._rest
        for step_type, names in ((XP.STEP_ITEM, self._keys), (XP.STEP_ATTRIBUTE, self._attributes)):
            for name in close_names(str(wanted.operand), names):
                if Step(step_type, name) != wanted:
                    yield _follow(self._path, [Step(step_type, name), *later])


def _follow(text: str, steps: Iterable[Step]) -> str:
    return reduce(lambda base, step: step.after(base), steps, text)
