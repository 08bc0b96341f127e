"""`diff --fail-if`: whether a change is past a limit, within it, or cannot be judged."""

from collections.abc import Sequence

from xprobe.analysis.diff.results import Change
from xprobe.analysis.diff.sides import Measured, Row, changes
from xprobe.analysis.diff.significance import FEWEST_SAMPLES, margin_by_base
from xprobe.analysis.measure.limits import (
    Crossing,
    Limit,
    format_value,
    is_named,
    nothing_to_judge,
    silent_selectors,
    verdict,
)
from xprobe.analysis.measure.results import QUANTILES
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.text import listing, shorten

# Each is over all the names and limits together: of noise tripping the gate, and of noise being
# taken for a change that cannot be passed.
_RISK_OF_TRIPPING, _RISK_OF_DOUBT = 0.001, 0.05
# With fewer samples, a change that is past the limit is not put down to noise.
_FEWEST_TO_DISMISS = 30
# A row is minor if its total is under this share of the largest, and no selector names it.
_MINOR_SHARE = 0.1


def judge_changes(
    base: Measured, new: Measured, selectors: Sequence[Selector], limits: Sequence[Limit]
) -> tuple[XprobeError | None, list[Notice]]:
    """Returns why the gate does not pass, if it does not, and what it put down to noise."""
    gate = _Gate(base, new, selectors, limits)
    return gate.failure(), gate.warnings()


class _Gate:
    def __init__(
        self, base: Measured, new: Measured, selectors: Sequence[Selector], limits: Sequence[Limit]
    ) -> None:
        self._base, self._new, self._selectors = base, new, selectors
        self._pairs = [(row, new.rows[key]) for key, row in base.rows.items() if key in new.rows]
        self._of_latency = [limit for limit in limits if limit.metric != "count"]
        # The rows are named in the table's order, since a message has room for only a few.
        self._pairs.sort(key=lambda pair: -abs(pair[1].value("total") - pair[0].value("total")))
        metrics = {metric for limit in self._of_latency for metric in _evidence(limit)}
        self._tests = max(len(self._pairs) * len(metrics), 1)
        self._largest_ns = max((_total_ns(*pair) for pair in self._pairs), default=0)
        self._crossed: list[Crossing] = []
        self._doubtful: list[tuple[Crossing, Row, Row]] = []
        self._noise: list[str] = []
        for limit in limits:
            if limit.metric == "count":
                self._judge_counts(limit)
            else:
                self._judge_latencies(limit)

    def failure(self) -> XprobeError | None:
        return verdict(self._crossed) or self._nothing_to_judge() or self._too_few_samples()

    def warnings(self) -> list[Notice]:
        names = list(dict.fromkeys(self._noise))
        message = f"Past a limit, but by no more than noise could explain: {listing(names)}."
        return [Notice(code=NoticeCode.WITHIN_NOISE, message=message, names=names)] if names else []

    def _judge_counts(self, limit: Limit) -> None:
        for key, row in (self._base.rows | self._new.rows).items():
            before, after = (
                side.rows[key].count if key in side.rows else 0 for side in (self._base, self._new)
            )
            if before != after and (crossing := _crossing(limit, row.name, before, after)):
                self._crossed.append(crossing)

    def _judge_latencies(self, limit: Limit) -> None:
        metric = limit.metric
        past = [
            (crossing, before, after)
            for before, after in self._pairs
            if (crossing := _crossing(limit, after.name, before.value(metric), after.value(metric)))
        ]
        pairs = [(before, after) for _, before, after in past]
        proofs = self._beyond_noise(limit, pairs, _RISK_OF_TRIPPING)
        doubts = self._beyond_noise(limit, pairs, _RISK_OF_DOUBT)
        for (crossing, before, after), is_proven, is_likely in zip(
            past, proofs, doubts, strict=True
        ):
            is_thin = min(before.count, after.count) < _FEWEST_TO_DISMISS
            if is_proven:
                self._crossed.append(crossing)
            elif (is_likely or is_thin) and not self._is_minor(before, after):
                self._doubtful.append((crossing, before, after))
            else:
                self._noise.append(after.name)

    def _beyond_noise(self, limit: Limit, pairs: list[tuple[Row, Row]], risk: float) -> list[bool]:
        """For each pair, whether any evidence shows a change the way that its metric went."""
        risk /= self._tests
        evidence = [changes(self._new, pairs, metric, risk) for metric in _evidence(limit)]
        found = []
        for (before, after), *shown in zip(pairs, *evidence, strict=True):
            change = shown[0].change
            is_shown = any(each.significant and each.change * change > 0 for each in shown)
            found.append(is_shown or _are_apart(before, after, change, risk))
        return found

    def _is_minor(self, before: Row, after: Row) -> bool:
        is_small = _total_ns(before, after) < _MINOR_SHARE * self._largest_ns
        return is_small and not is_named(after.kind, after.name, self._selectors)

    def _nothing_to_judge(self) -> XprobeError | None:
        if not self._pairs:
            return nothing_to_judge(self._of_latency, "no name is in both captures")
        for label, side in (("base", self._base), ("new", self._new)):
            rows = [(row.kind, row.name) for row in side.rows.values()]
            if silent := silent_selectors(self._selectors, rows, side.warnings):
                reason = f"{listing(silent)} has no latency in the {label} capture"
                return nothing_to_judge(self._of_latency, reason)
        for selector in self._selectors:
            is_in_base = any(_takes(selector, row) for row in self._base.rows.values())
            if is_in_base and not any(_takes(selector, row) for row, _ in self._pairs):
                reason = f"no name that {selector.text} selects is in both captures"
                return nothing_to_judge(self._of_latency, reason)
        return None

    def _too_few_samples(self) -> XprobeError | None:
        told = [
            f"{each.limit.text} is crossed by {shorten(each.name, 60)} at {each.shown}, but "
            f"{_samples(before, after)} cannot tell that from noise"
            for each, before, after in self._doubtful
        ]
        names = [each.name for each, _, _ in self._doubtful]
        if self._of_latency and not told:
            thin = self._thin_pairs_that_matter()
            told = [f"{shorten(b.name, 60)} has only {_samples(a, b)}" for a, b in thin]
            names = [after.name for _, after in thin]
        if not told:
            return None
        hints = ["Record both for longer, so that each has more samples."]
        if not self._selectors:
            hints.append("With -e, only the rows that matter are judged.")
        return XprobeError(
            Code.TOO_FEW_SAMPLES,
            f"Cannot judge: {listing(told, 3)}.",
            hints,
            {"names": list(dict.fromkeys(names))},
        )

    def _thin_pairs_that_matter(self) -> list[tuple[Row, Row]]:
        """Those with too few samples that a selector names, or that are all that it has."""
        thin = [(a, b) for a, b in self._pairs if min(a.count, b.count) < FEWEST_SAMPLES]
        judged = [b for a, b in self._pairs if min(a.count, b.count) >= FEWEST_SAMPLES]
        if not judged:
            return thin
        unjudged = [each for each in self._selectors if not any(_takes(each, b) for b in judged)]
        return [
            (a, b)
            for a, b in thin
            if is_named(b.kind, b.name, self._selectors) or any(_takes(s, b) for s in unjudged)
        ]


def _takes(selector: Selector, row: Row) -> bool:
    return selector.kind == row.kind and selector.matches_name(row.name)


def _evidence(limit: Limit) -> list[str]:
    """A few very slow calls barely move a high rank, yet many of them outdo the base's worst."""
    is_tail = QUANTILES.get(limit.metric, 0) >= QUANTILES["p90"]
    return [limit.metric, "max"] if is_tail else [limit.metric]


def _crossing(limit: Limit, name: str, before: float, after: float) -> Crossing | None:
    change = Change.of(before, after, None, None)
    shown = format_value(limit.metric, change.change)
    if not limit.is_percent:
        value = change.change
    elif change.percent is None:
        # A change from 0 is beyond any percentage.
        value = change.change * 1e18
    else:
        value, shown = change.percent, f"{change.percent:+.1f}%"
    return Crossing(limit, name, value, shown) if limit.is_crossed_by(value) else None


def _are_apart(before: Row, after: Row, change: float, risk: float) -> bool:
    """Whether every new sample is beyond every base one, and far beyond for the base's spread.

    A regression often widens the spread too, which would hide it from Welch's test.
    """
    if change > 0:
        gap = after.value("min") - before.value("max")
    else:
        gap = before.value("min") - after.value("max")
    half = margin_by_base(before.count, before.variance, after.count, risk)
    return gap > 0 and half is not None and abs(after.value("mean") - before.value("mean")) > half


def _total_ns(before: Row, after: Row) -> float:
    return max(abs(before.value("total")), abs(after.value("total")))


def _samples(before: Row, after: Row) -> str:
    return f"{before.count:,} and {after.count:,} samples"
