"""Implements `diff --fail-if`: says whether a change is past a limit, within it, or in doubt."""

from collections.abc import Sequence

from xprobe.analysis.diff.results import Change
from xprobe.analysis.diff.sides import MeasuredCapture, Row, changes
from xprobe.analysis.diff.significance import FEWEST_INSTANCES, margin_by_base
from xprobe.analysis.measure.limits import (
    Crossing,
    Limit,
    cannot_check,
    format_value,
    is_named,
    limits_crossed,
    selectors_without_latency,
)
from xprobe.analysis.measure.results import QUANTILES
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.text import listing, shorten

# These are the risks that noise trips the gate, and that noise is taken for a change too doubtful
# to pass. Each is over all the names and limits together.
_RISK_OF_TRIPPING = 0.001
_RISK_OF_DOUBT = 0.05
# With fewer instances, a change that is past the limit is not put down to noise.
_FEWEST_TO_DISMISS = 30
# A row is minor if its total is under this share of the largest, and no selector names it.
_MINOR_SHARE = 0.1


def check_changes(
    base: MeasuredCapture,
    new: MeasuredCapture,
    selectors: Sequence[Selector],
    limits: Sequence[Limit],
) -> tuple[XprobeError | None, list[Notice]]:
    """Returns why the gate does not pass, if it does not, and what it put down to noise."""
    gate = _Gate(base, new, selectors, limits)
    return gate.failure(), gate.warnings()


class _Gate:
    """Sorts each change that is past a limit into proven, doubtful or noise."""

    def __init__(
        self,
        base: MeasuredCapture,
        new: MeasuredCapture,
        selectors: Sequence[Selector],
        limits: Sequence[Limit],
    ) -> None:
        self._base, self._new, self._selectors = base, new, selectors
        # Each row that both captures have, from the base and from the new one.
        self._matched = [(row, new.rows[key]) for key, row in base.rows.items() if key in new.rows]
        self._has_spans = any(row.kind != "pair" for row, _ in self._matched)
        self._of_latency = [limit for limit in limits if limit.metric != "count"]
        # The rows are named in the table's order, since a message has room for only a few.
        self._matched.sort(key=lambda rows: -abs(rows[1].value("total") - rows[0].value("total")))
        metrics = {metric for limit in self._of_latency for metric in _evidence(limit)}
        self._tests = max(len(self._matched) * len(metrics), 1)
        self._largest_ns = max((_total_ns(*rows) for rows in self._matched), default=0)
        self._crossed: list[Crossing] = []
        self._doubtful: list[tuple[Crossing, Row, Row]] = []
        self._noise: list[Row] = []
        for limit in limits:
            if limit.metric == "count":
                self._check_counts(limit)
            else:
                self._check_latencies(limit)

    def failure(self) -> XprobeError | None:
        return (
            limits_crossed(self._crossed) or self._nothing_to_check() or self._too_few_instances()
        )

    def warnings(self) -> list[Notice]:
        names = list(dict.fromkeys(row.name for row in self._noise))
        labels = list(dict.fromkeys(row.label for row in self._noise))
        message = f"Past a limit, but by no more than noise could explain: {listing(labels)}."
        return [Notice(code=NoticeCode.WITHIN_NOISE, message=message, names=names)] if names else []

    def _check_counts(self, limit: Limit) -> None:
        for key, row in (self._base.rows | self._new.rows).items():
            before = self._base.rows[key].count if key in self._base.rows else 0
            after = self._new.rows[key].count if key in self._new.rows else 0
            if before != after and (crossing := _crossing(limit, row, before, after)):
                self._crossed.append(crossing)

    def _check_latencies(self, limit: Limit) -> None:
        metric = limit.metric
        past = [
            (crossing, before, after)
            for before, after in self._matched
            if (crossing := _crossing(limit, after, before.value(metric), after.value(metric)))
        ]
        matched = [(before, after) for _, before, after in past]
        proofs = self._beyond_noise(limit, matched, _RISK_OF_TRIPPING)
        doubts = self._beyond_noise(limit, matched, _RISK_OF_DOUBT)
        for (crossing, before, after), is_proven, is_likely in zip(
            past, proofs, doubts, strict=True
        ):
            is_thin = min(before.count, after.count) < _FEWEST_TO_DISMISS
            if is_proven:
                self._crossed.append(crossing)
            elif (is_likely or is_thin) and not self._is_minor(before, after):
                self._doubtful.append((crossing, before, after))
            else:
                self._noise.append(after)

    def _beyond_noise(
        self, limit: Limit, matched: list[tuple[Row, Row]], risk: float
    ) -> list[bool]:
        """Says, for each matched row, whether any test confirms the direction of its change."""
        risk /= self._tests
        evidence = [changes(self._new, matched, metric, risk) for metric in _evidence(limit)]
        found = []
        for (before, after), *shown in zip(matched, *evidence, strict=True):
            change = shown[0].change
            is_shown = any(test.significant and test.change * change > 0 for test in shown)
            found.append(is_shown or _are_apart(before, after, change, risk))
        return found

    def _is_minor(self, before: Row, after: Row) -> bool:
        is_small = _total_ns(before, after) < _MINOR_SHARE * self._largest_ns
        return is_small and not self._is_named(after)

    def _is_named(self, row: Row) -> bool:
        """Says whether a row was asked for by itself. A value is one of many, as with a glob."""
        is_pair_beside_spans = row.kind == "pair" and self._has_spans
        return not row.values and (
            is_pair_beside_spans or is_named(row.kind, row.name, self._selectors)
        )

    def _nothing_to_check(self) -> XprobeError | None:
        """Returns an error if the captures, or any selector, have no row in common to compare."""
        if not self._matched:
            return cannot_check(self._of_latency, "no name is in both captures")
        for label, side in (("base", self._base), ("new", self._new)):
            rows = [(row.kind, row.name) for row in side.rows.values()]
            if without_latency := selectors_without_latency(self._selectors, rows, side.warnings):
                reason = f"{listing(without_latency)} has no latency in the {label} capture"
                return cannot_check(self._of_latency, reason)
        for selector in self._selectors:
            is_in_base = any(_takes(selector, row) for row in self._base.rows.values())
            if is_in_base and not any(_takes(selector, row) for row, _ in self._matched):
                reason = f"no name that {selector.text} selects is in both captures"
                return cannot_check(self._of_latency, reason)
        has_pair = any(row.kind == "pair" for row in self._base.rows.values())
        if has_pair and not any(row.kind == "pair" for row, _ in self._matched):
            return cannot_check(self._of_latency, "no row of the pair is in both captures")
        return None

    def _too_few_instances(self) -> XprobeError | None:
        """Returns an error if a row that matters has too few instances to pass or fail."""
        phrases = [
            f"{crossing.limit.text} is crossed by {crossing.label} "
            f"at {crossing.shown}, but {_counts(before, after)} cannot tell that from noise"
            for crossing, before, after in self._doubtful
        ]
        names = [crossing.name for crossing, _, _ in self._doubtful]
        if self._of_latency and not phrases:
            thin = self._thin_rows_that_matter()
            phrases = [
                f"{shorten(after.label, 100)} has only {_counts(before, after)}"
                for before, after in thin
            ]
            names = [after.name for _, after in thin]
        if not phrases:
            return None
        hints = ["Record both for longer, so that each has more samples."]
        if not self._selectors:
            hints.append("With -e, only the rows that matter are judged.")
        return XprobeError(
            Code.TOO_FEW_SAMPLES,
            f"Cannot judge: {listing(phrases, 3)}.",
            hints,
            {"names": list(dict.fromkeys(names))},
        )

    def _thin_rows_that_matter(self) -> list[tuple[Row, Row]]:
        """Lists the rows that have too few instances to check, and cannot be passed over.

        Those are the rows that a selector names, or that are all that a selector has.
        """
        thin, checked = [], []
        for before, after in self._matched:
            if min(before.count, after.count) < FEWEST_INSTANCES:
                thin.append((before, after))
            else:
                checked.append(after)
        if not checked:
            return thin
        unchecked = [
            selector
            for selector in self._selectors
            if not any(_takes(selector, row) for row in checked)
        ]
        is_pair_checked = any(row.kind == "pair" for row in checked)
        return [
            (before, after)
            for before, after in thin
            if self._is_named(after)
            or (after.kind == "pair" and not is_pair_checked)
            or any(_takes(selector, after) for selector in unchecked)
        ]


def _takes(selector: Selector, row: Row) -> bool:
    return selector.kind == row.kind and selector.matches_name(row.name)


def _evidence(limit: Limit) -> list[str]:
    """Lists the metrics whose change can prove that a limit is crossed.

    For a high percentile that includes the max: a few very slow calls barely move a high rank, yet
    many of them outdo the base's worst.
    """
    is_tail = QUANTILES.get(limit.metric, 0) >= QUANTILES["p90"]
    return [limit.metric, "max"] if is_tail else [limit.metric]


def _crossing(limit: Limit, row: Row, before: float, after: float) -> Crossing | None:
    """Returns a crossing if the change from `before` to `after` is past a limit."""
    change = Change.of(before, after, None, None)
    shown = format_value(limit.metric, change.change)
    if not limit.is_percent:
        value = change.change
    elif change.percent is None:
        # A change from 0 has no percentage. It is scaled up so far that it crosses any limit in its
        # direction.
        value = change.change * 1e18
    else:
        value, shown = change.percent, f"{change.percent:+.1f}%"
    return (
        Crossing(limit, row.name, value, shown, row.values) if limit.is_crossed_by(value) else None
    )


def _are_apart(before: Row, after: Row, change: float, risk: float) -> bool:
    """Says whether the two rows' latencies do not overlap, and their means differ beyond chance.

    Chance is estimated from the base's spread alone. A regression often widens the spread too,
    which would hide it from Welch's test.
    """
    if change > 0:
        gap = after.value("min") - before.value("max")
    else:
        gap = before.value("min") - after.value("max")
    half_width = margin_by_base(before.count, before.variance, after.count, risk)
    return (
        gap > 0
        and half_width is not None
        and abs(after.value("mean") - before.value("mean")) > half_width
    )


def _total_ns(before: Row, after: Row) -> float:
    return max(abs(before.value("total")), abs(after.value("total")))


def _counts(before: Row, after: Row) -> str:
    return f"{before.count:,} and {after.count:,} samples"
