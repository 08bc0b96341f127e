"""Declares `--value`, `--where` and the flags of keys, and adds what they say to a query."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import typer

from xprobe.analysis.measure.keys import BUILT_IN_KEYS
from xprobe.analysis.pairing.policies import key_without_pair
from xprobe.errors import XprobeError, usage_error
from xprobe.kinds import kind_named
from xprobe.selectors import PairKey, Query
from xprobe.text import close_names, did_you_mean, valid_unicode
from xprobe.values import Value, parse_condition, parse_value
from xprobe.values.limits import MOST_VALUES

Values = Annotated[
    list[str] | None,
    typer.Option(
        "--value",
        metavar="NAME=EXPR",
        help="Read a value from each event: 'cmd=str(arg0)', 'shape=x.shape'. Repeatable.",
    ),
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        metavar="CONDITION",
        help="Keep only instances whose value passes: 'size > 100'. Repeatable.",
    ),
]
Key = Annotated[
    str | None,
    typer.Option("--key", metavar="EXPR", help="Pair --from with --to where this value is equal."),
]
ToKey = Annotated[
    str | None,
    typer.Option("--to-key", metavar="EXPR", help="The key of --to, if it is spelt differently."),
]
AcrossProcesses = Annotated[
    bool, typer.Option("--across-processes", help="Keys also pair between processes of one host.")
]


@dataclass(frozen=True, kw_only=True)
class ValueFlags:
    """Holds the flags as they were given."""

    value: Values = None
    where: Where = None
    key: Key = None
    to_key: ToKey = None
    across_processes: AcrossProcesses = False

    def added_to(self, query: Query, by: Sequence[str] = ()) -> Query:
        """Returns the query with these values, conditions and keys. `by` has the keys of `--by`."""
        values: dict[str, Value] = {}
        for text in self.value or ():
            value = parse_value(valid_unicode(text))
            if values.setdefault(value.name, value) != value:
                raise usage_error(f"There are two values named {value.name}.", "Rename one.")
        where = tuple(map(parse_condition, self.where or ()))
        # `--by` and `--where` take a part of `attrs` directly, with no `--value` for it.
        for name in (*by, *(condition.name for condition in where)):
            if name.startswith(("attrs.", "attrs[")):
                values.setdefault(name, Value.unnamed(name))
        key = self._pair_key(query, values)
        query = replace(query, values=tuple(values.values()), where=where, key=key)
        if len(query.values_and_keys) > MOST_VALUES:
            raise usage_error(
                f"An event can have at most {MOST_VALUES} values, keys included.", "Leave some out."
            )
        return query

    def _pair_key(self, query: Query, values: dict[str, Value]) -> PairKey | None:
        if self.key is None:
            if self.to_key is not None or self.across_processes:
                raise usage_error("--to-key and --across-processes go with --key.", "Add --key.")
            return None
        # With no selector at all, a file may have been recorded for a pair.
        if query.spans and not query.pair:
            raise key_without_pair()
        texts = self.key, self.key if self.to_key is None else self.to_key
        start, end = (_key_value(valid_unicode(text), values) for text in texts)
        return PairKey(start, end, self.across_processes)


def _key_value(text: str, values: dict[str, Value]) -> Value:
    """Returns the value that has a key's name or expression, so that nothing is read twice."""
    if text in values:
        return values[text]
    key = Value.unnamed(text)
    return next((value for value in values.values() if value.expression == key.expression), key)


def with_own_values(query: Query) -> Query:
    """Adds the values that the selected events have without any `--value`, while there is room."""
    taken = {value.name for value in query.values_and_keys}
    names = (name for selector in query.selectors for name in kind_named(selector.kind).values)
    own = [parse_value(f"{name}=attrs.values.{name}") for name in dict.fromkeys(names)]
    added = [value for value in own if value.name not in taken][: MOST_VALUES - len(taken)]
    return replace(query, values=(*query.values, *added))


def require_recordable(query: Query, by_values: Iterable[str] = ()) -> None:
    """Raises a usage error unless a recording could have every value that the flags refer to.

    This goes by the form of each expression. The collectors check the names in it.
    """
    if query.key and not query.pair:
        raise key_without_pair()
    names = [value.name for value in query.values_and_keys]
    for name in by_values:
        if name not in names:
            built_in = f"The built-in keys are {', '.join(BUILT_IN_KEYS)}."
            raise _no_such_value(name, [*BUILT_IN_KEYS, *names], built_in)
    for condition in query.where:
        if condition.name not in names:
            raise _no_such_value(condition.name, names)
    for value, selectors in query.values_with_selectors():
        if not value.attrs_path and not any(value.suits(one.kind) for one in selectors):
            texts = ", ".join(selector.text for selector in selectors) or "the overview"
            raise usage_error(
                f"{value.text} has no meaning for {texts}.",
                "Native functions, USDT probes and syscalls take arg0, str(arg1), *(arg0 + 8) or "
                "job->id.",
                'Python functions take x.shape, scope["path"] or len(items).',
                "Any event takes attrs.NAME.",
            )


def _no_such_value(name: str, known: Sequence[str], *more_hints: str) -> XprobeError:
    return usage_error(
        f"There is no value named {name!r}.",
        *did_you_mean(close_names(name, known)),
        f"Record it with --value {name if name.isidentifier() else 'NAME'}=EXPR. For a value that "
        "a plug-in writes by itself, EXPR is attrs.values.NAME.",
        *more_hints,
    )
