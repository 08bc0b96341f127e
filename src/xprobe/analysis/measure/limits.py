"""`--fail-if`: limits on a measurement, or on how it changed."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from xprobe.analysis.measure.results import QUANTILES, Measurement, MeasureResult
from xprobe.errors import CheckFailed, Code, XprobeError, usage_error
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.text import listing, shorten
from xprobe.units import format_duration, parse_duration

# A change in an extreme says nothing that noise would not.
CHANGE_METRICS = ("count", "mean", *QUANTILES, "total")
METRICS = (*CHANGE_METRICS, "min", "max")
_GAVE_NOTHING = (NoticeCode.NO_EVENTS, NoticeCode.PROBE_NEVER_FIRED)
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


@dataclass(frozen=True)
class Limit:
    text: str
    metric: str
    comparison: str
    amount: Decimal
    is_percent: bool

    def is_crossed_by(self, value: float) -> bool:
        return bool(_COMPARISONS[self.comparison](Decimal(value), self.amount))


@dataclass(frozen=True)
class Crossing:
    limit: Limit
    name: str
    value: float
    # The value as people read it.
    shown: str


def parse_limit(text: str, of_change: bool) -> Limit:
    """`p99>2ms`; or for a change, `p99>+10%` and `total<-1s`."""
    metrics = CHANGE_METRICS if of_change else METRICS
    example = "p99>+10%" if of_change else "p99>2ms"
    found = re.fullmatch(
        r"\s*(\w+)\s*([<>]=?)\s*([-+]?)([0-9]+\.?[0-9]*|\.[0-9]+)\s*(\S*)\s*", text
    )
    if found and found[1] in metrics:
        metric, comparison, sign, number, unit = found.groups()
        is_percent, is_signed = unit == "%", bool(sign)
        # A bare number would be seconds, which nobody means by `p99>500`.
        has_unit = is_percent or (metric == "count") != bool(unit)
        if has_unit and (is_signed or is_percent if of_change else not is_percent):
            plain = is_percent or metric == "count"
            amount = Decimal(number) if plain else Decimal(parse_duration(number + unit))
            return Limit(text, metric, comparison, -amount if sign == "-" else amount, is_percent)
    raise usage_error(
        f"Cannot read --fail-if {text!r}.",
        f"Write, in quotes, a metric, > or <, and an amount with its unit: '{example}'.",
        f"The metrics are {', '.join(metrics)}." + " A change needs its sign." * of_change,
    )


def value_of(measurement: Measurement, metric: str) -> float | None:
    value: float | None = (
        measurement.count if metric == "count" else getattr(measurement.latency_ns, metric)
    )
    return value


def format_value(metric: str, value: float) -> str:
    return f"{value:,.0f}" if metric == "count" else format_duration(value)


def judge(
    result: MeasureResult, selectors: Sequence[Selector], limits: Sequence[Limit]
) -> XprobeError | None:
    """An instant has a count and no latency. A selector that gave nothing has a count of 0."""
    if not limits:
        return None
    rows = [(each.kind, each.name) for each in result.measurements if each.count]
    silent = silent_selectors(selectors, rows, result.warnings)
    counts = [(each.name, each.count) for each in result.instants]
    counts += [
        (each.selector, 0)
        for each in result.warnings
        if each.code in _GAVE_NOTHING and each.selector
        # The capture may have been recorded with more than is asked about now.
        if not selectors or any(each.selector == selector.text for selector in selectors)
    ]
    crossed = []
    for limit in limits:
        values = [(each.name, value_of(each, limit.metric)) for each in result.measurements]
        values += counts if limit.metric == "count" else []
        crossed += [
            Crossing(limit, name, value, format_value(limit.metric, value))
            for name, value in values
            if value is not None and limit.is_crossed_by(value)
        ]
    silent += [
        each.name
        for each in result.measurements
        if not each.count and is_named(each.kind, each.name, selectors)
        if (each.kind, each.name) not in rows
    ]
    of_latency = [limit for limit in limits if limit.metric != "count"]
    if crossed:
        return verdict(crossed)
    if not rows:
        return nothing_to_judge(of_latency, "no latency was measured")
    return nothing_to_judge(of_latency, f"{listing(silent)} has no latency") if silent else None


def is_named(kind: str, name: str, selectors: Sequence[Selector]) -> bool:
    """Whether a selector asks for just that name, rather than for whatever a glob may find."""
    return any(
        each.kind == kind and not each.name.is_glob and each.matches_name(name)
        for each in selectors
    )


def silent_selectors(
    selectors: Sequence[Selector], rows: Sequence[tuple[str, str]], warnings: Sequence[Notice]
) -> list[str]:
    """Those of spans that gave nothing. `rows` has the kind and name of each measurement."""
    warned_of = {each.selector for each in warnings if each.code in _GAVE_NOTHING}
    return [
        each.text
        for each in selectors
        if each.text in warned_of and not each.is_instant
        # A glob is also warned of where only some of its functions never ran.
        if not any(kind == each.kind and each.matches_name(name) for kind, name in rows)
    ]


def nothing_to_judge(limits: Sequence[Limit], reason: str) -> XprobeError | None:
    """A gate that saw nothing must not pass."""
    message = f"Cannot judge {listing([each.text for each in limits])}: {reason}."
    hint = "Check the selectors against `xprobe measure FILE`, which shows what a file holds."
    return XprobeError(Code.NO_MATCHED_SAMPLES, message, [hint]) if limits else None


def verdict(crossed: Sequence[Crossing]) -> CheckFailed | None:
    if not crossed:
        return None
    told = [f"{each.limit.text} by {shorten(each.name, 60)} at {each.shown}" for each in crossed]
    details = [
        {"limit": each.limit.text, "name": each.name, "value": each.value} for each in crossed
    ]
    return CheckFailed(
        Code.LIMIT_EXCEEDED, f"Crossed {listing(told)}.", details={"crossed": details}
    )
