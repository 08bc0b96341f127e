"""Implements `--fail-if`: parses limits, and checks measurements against them."""

import operator
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from xprobe.analysis.measure.caveats import pairs_without_latency
from xprobe.analysis.measure.results import (
    QUANTILES,
    InstantCount,
    Measurement,
    MeasureResult,
    row_label,
)
from xprobe.errors import CheckFailed, Code, XprobeError, usage_error
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.text import listing, shorten
from xprobe.units import format_duration, parse_duration

# `diff` takes no limit on min or max, as noise alone changes those.
CHANGE_METRICS = ("count", "mean", *QUANTILES, "total")
METRICS = (*CHANGE_METRICS, "min", "max")
_GAVE_NOTHING = (NoticeCode.NO_EVENTS, NoticeCode.PROBE_NEVER_FIRED)
_CHECK_SELECTORS = (
    "Check the selectors against `xprobe measure FILE`, which shows what a file holds."
)
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


@dataclass(frozen=True)
class Limit:
    """Holds one `--fail-if`. Its `amount` is a percentage, a count or nanoseconds."""

    text: str
    metric: str
    comparison: str
    amount: Decimal
    is_percent: bool

    def is_crossed_by(self, value: float) -> bool:
        return bool(_COMPARISONS[self.comparison](Decimal(value), self.amount))


@dataclass(frozen=True)
class Crossing:
    """Records that the row called `name` is past a limit."""

    limit: Limit
    name: str
    value: float
    # The value as people read it.
    shown: str
    # The row's values of `--by`.
    values: dict[str, Any] | None = None

    @property
    def label(self) -> str:
        return row_label(shorten(self.name, 60), self.values, is_rest=False)


def parse_limit(text: str, of_change: bool) -> Limit:
    """Parses a limit such as `p99>2ms`, or one on a change, such as `p99>+10%` or `total<-1s`."""
    metrics = CHANGE_METRICS if of_change else METRICS
    found = re.fullmatch(
        r"\s*(\w+)\s*([<>]=?)\s*([-+]?)([0-9]+\.?[0-9]*|\.[0-9]+)\s*(\S*)\s*", text
    )
    if found and found[1] in metrics:
        metric, comparison, sign, number, unit = found.groups()
        is_percent, is_count = unit == "%", metric == "count"
        # A duration needs its unit. A bare number would be seconds, which `p99>500` does not mean.
        has_right_unit = not unit if is_count else bool(unit)
        if of_change:
            is_valid = is_percent or (has_right_unit and bool(sign))
        else:
            is_valid = has_right_unit and not is_percent
        if is_valid:
            amount = Decimal(number if is_percent or is_count else parse_duration(number + unit))
            return Limit(text, metric, comparison, -amount if sign == "-" else amount, is_percent)
    example = "p99>+10%" if of_change else "p99>2ms"
    about_metrics = f"The metrics are {', '.join(metrics)}."
    if of_change:
        about_metrics += " A change needs its sign."
    raise usage_error(
        f"Cannot read --fail-if {text!r}.",
        f"Write, in quotes, a metric, > or <, and an amount with its unit: '{example}'.",
        about_metrics,
    )


def value_of(measurement: Measurement, metric: str) -> float | None:
    value: float | None = (
        measurement.count if metric == "count" else getattr(measurement.latency_ns, metric)
    )
    return value


def format_value(metric: str, value: float) -> str:
    return f"{value:,.0f}" if metric == "count" else format_duration(value)


def check_limits(
    result: MeasureResult, selectors: Sequence[Selector], limits: Sequence[Limit]
) -> XprobeError | None:
    """Returns the error for a result that crosses a limit or cannot be checked, or else None.

    An instant has a count and no latency. A selector that gave nothing has a count of 0.
    """
    if not limits:
        return None
    rows = {(row.kind, row.name) for row in result.measurements if row.count}
    without_latency = selectors_without_latency(selectors, rows, result.warnings)
    silent = [
        notice.selector
        for notice in result.warnings
        if notice.code in _GAVE_NOTHING and notice.selector
        # The capture may have been recorded with more than is asked about now.
        if not selectors or any(notice.selector == selector.text for selector in selectors)
    ]
    silent += pairs_without_latency(result.warnings)
    # An end whose begin is missing has no values. The row of such ends stands for no value.
    judged = [
        row
        for row in result.measurements
        if not row.rest and (row.count or not row.values or (row.kind, row.name) not in rows)
    ]
    crossed = []
    for limit in limits:
        figures = [(row.name, row.values, value_of(row, limit.metric)) for row in judged]
        if limit.metric == "count":
            figures += [
                (row.name, row.values, row.count) for row in result.instants if not row.rest
            ]
            figures += [(name, None, 0) for name in silent]
        crossed += [
            Crossing(limit, name, figure, format_value(limit.metric, figure), values)
            for name, values, figure in figures
            if figure is not None and limit.is_crossed_by(figure)
        ]
    without_latency += [
        row.name
        for row in result.measurements
        if not row.count and is_named(row.kind, row.name, selectors)
        if (row.kind, row.name) not in rows
    ]
    of_latency = [limit for limit in limits if limit.metric != "count"]
    if crossed:
        return limits_crossed(crossed)
    every_row: list[Measurement | InstantCount] = [*result.measurements, *result.instants]
    rests = [row for row in every_row if row.rest]
    if hidden := [limit for limit in limits if any(_may_hide(row, limit) for row in rests)]:
        return cannot_check(
            hidden,
            "a value that was gathered in (the rest) may cross it",
            "Narrow the values with --where, or split by a coarser value.",
        )
    if not rows:
        return cannot_check(of_latency, "no latency was measured")
    if without_latency:
        return cannot_check(of_latency, f"{listing(without_latency)} has no latency")
    return None


def _may_hide(rest: Measurement | InstantCount, limit: Limit) -> bool:
    """Says whether any one of the values that a row gathers could be past a limit."""
    if limit.metric == "count":
        least, most = 1, rest.count
    elif isinstance(rest, Measurement):
        latency = rest.latency_ns
        least, most = latency.min or 0, latency.max or 0
        if limit.metric == "total":
            most = max(most, latency.total)
    else:
        return False
    return rest.count > 0 and (limit.is_crossed_by(least) or limit.is_crossed_by(most))


def is_named(kind: str, name: str, selectors: Sequence[Selector]) -> bool:
    """Says whether a selector asks for just that name, and not for whatever a glob may find."""
    return any(
        selector.kind == kind and not selector.name.is_glob and selector.matches_name(name)
        for selector in selectors
    )


def selectors_without_latency(
    selectors: Sequence[Selector], rows: Collection[tuple[str, str]], warnings: Sequence[Notice]
) -> list[str]:
    """Lists the selectors of spans that gave no measurement, and the pair if it gave none.

    `rows` has the kind and name of each measurement.
    """
    warned_of = {notice.selector for notice in warnings if notice.code in _GAVE_NOTHING}
    return pairs_without_latency(warnings) + [
        selector.text
        for selector in selectors
        if selector.text in warned_of and not selector.is_instant
        # A glob is also warned of where only some of its functions never ran.
        if not any(kind == selector.kind and selector.matches_name(name) for kind, name in rows)
    ]


def cannot_check(
    limits: Sequence[Limit], reason: str, hint: str = _CHECK_SELECTORS
) -> XprobeError | None:
    """Returns the error for limits that have nothing to apply to, which must not pass."""
    message = f"Cannot judge {listing([limit.text for limit in limits])}: {reason}."
    return XprobeError(Code.NO_MATCHED_SAMPLES, message, [hint]) if limits else None


def limits_crossed(crossed: Sequence[Crossing]) -> CheckFailed | None:
    """Returns the error that lists the crossings, or None if there are none."""
    if not crossed:
        return None
    phrases = [
        f"{crossing.limit.text} by {crossing.label} at {crossing.shown}" for crossing in crossed
    ]
    details = [
        {"limit": crossing.limit.text, "name": crossing.name, "value": crossing.value}
        | ({"values": crossing.values} if crossing.values else {})
        for crossing in crossed
    ]
    return CheckFailed(
        Code.LIMIT_EXCEEDED, f"Crossed {listing(phrases)}.", details={"crossed": details}
    )
