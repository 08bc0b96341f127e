"""Makes the sorts of column that several tables have."""

from collections.abc import Callable
from typing import Any

from xprobe.cli.top.view.layout import Column
from xprobe.cli.top.view.stretch import Stretch
from xprobe.units import format_duration


def text_column(
    title: str, text: Callable[[Any], str], width: int, share: int, **more: Any
) -> Column:
    more.setdefault("order", lambda item: text(item).lower())
    return Column(title, lambda item, _: text(item), width, share, is_left=True, **more)


def figure_column(
    title: str, value: Callable[[Any], Any], show: Callable[[Any], str], width: int, **more: Any
) -> Column:
    def cell(item: Any, _: int) -> str:
        return "-" if (known := value(item)) is None else show(known)

    return Column(title, cell, width, order=value, **more)


def about(ns: int) -> str:
    return f"~{format_duration(ns)}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.9995 else f"{share:.1%}"


def _rate(rate: float) -> str:
    if rate >= 999_999.5:
        return f"{rate / 1e6:.3g} M"
    return (
        f"{rate:,.0f}"
        if rate >= 99.95 or not rate
        else f"{rate:.3g}"
        if rate >= 1
        else f"{rate:.2f}"
    )


def latency_columns(stretch: Stretch, dispensable_max: int) -> list[Column]:
    """Returns the columns of an item's `figures`."""
    # A count that may be too low is marked as a lower bound.
    at_least = "≥" if stretch.may_lack_events else ""
    return [
        figure_column(
            "rate/s", lambda one: stretch.rate(one.figures), lambda rate: at_least + _rate(rate), 7
        ),
        figure_column("p50", lambda one: one.figures.p50, about, 8),
        figure_column("p99", lambda one: one.figures.p99, about, 8),
        figure_column(
            "max",
            lambda one: one.figures.max_ns if one.figures.spans else None,
            format_duration,
            7,
            dispensable=dispensable_max,
        ),
    ]
