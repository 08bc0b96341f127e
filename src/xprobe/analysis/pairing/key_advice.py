"""Proposes `--key` for a pairing that was refused, where a key could settle it."""

import shlex
from dataclasses import replace

from xprobe.analysis.pairing.policies.key import pair_by_key
from xprobe.analysis.pairing.sides import Side, Sides
from xprobe.analysis.values.lookup import ValueLookup
from xprobe.errors import XprobeError
from xprobe.kinds import kind_named
from xprobe.selectors import PairKey
from xprobe.values import Value

# Each trial pairs the whole capture.
_MOST_TRIALS = 10


def recorded_key_hint(sides: Sides) -> str | None:
    """Names a value in the capture by which the sides do pair, if there is one."""
    for value in _candidates(sides)[:_MOST_TRIALS]:
        if is_settled_by_key(replace(sides, key=PairKey(value, value))):
            return (
                f"Both have {value.name}. If that identifies an instance, pair by it with "
                f"--key {shlex.quote(value.name)}."
            )
    return None


def early_end_hint(sides: Sides) -> str | None:
    """Proposes the entry of `--to`, if its key is handed on before it returns, as by `free`."""
    if sides.end.selector.boundary != "end":
        return None
    entries = Side(sides.groups, replace(sides.end.selector, boundary="begin"))
    if not entries.count or not is_settled_by_key(replace(sides, end=entries)):
        return None
    return "The key is used again before --to returns. End the pair at its entry, with :entry."


def new_key_hint(sides: Sides) -> str | None:
    """Says how to record a key, if the collectors of both sides can read one."""
    start, end = _example(sides.start), _example(sides.end)
    if not start or not end:
        return None
    if start == end:
        flags = f"--key {start}, and --to-key if the end spells it differently"
    else:
        flags = f"--key {start} --to-key {end}"
    return (
        "If both are given the same id or object, record again with that as the key, as in "
        f"{flags}."
    )


def is_settled_by_key(sides: Sides) -> bool:
    """Tries the key of `sides`, and says whether it pairs most starts and leaves few in doubt."""
    trial = pair_by_key(sides)
    assert trial.overlap
    distinct = f"SELECT count(DISTINCT (key, key_text)) FROM {trial.pairs} WHERE end_ns >= start_ns"
    ((keys,),) = sides.database.execute(distinct).fetchall()
    trial.pairs.release(sides.database)
    is_telling = keys > 1 or sides.same_thread
    return is_telling and trial.overlap.is_rare and 2 * trial.overlap.pairs > sides.start.count


def _candidates(sides: Sides) -> list[Value]:
    """Lists the recorded values, and then the parts of `attrs` that both sides have."""
    lookup = ValueLookup(sides.groups.capture)
    at_start, at_end = (
        lookup.attrs_names(side.condition, sides.groups.events.name)
        for side in (sides.start, sides.end)
    )
    candidates = []
    for name in (*lookup.recorded_names, *(name for name in at_start if name in at_end)):
        try:
            value = Value.unnamed(name)
            lookup.find(value)
        except XprobeError:
            continue  # `--key` could not name it either.
        candidates.append(value)
    return candidates


def _example(side: Side) -> str | None:
    """Returns an expression that could be the key of a side's kind of event."""
    language = kind_named(side.selector.kind).value_language
    return language and {"native": "arg0", "python": "request.id"}[language]
