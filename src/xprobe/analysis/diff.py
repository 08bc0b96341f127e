"""`diff`: what changed between two captures, and whether chance could explain it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xprobe.analysis.caveats import distinct, quality_of
from xprobe.analysis.diff_results import Change, Difference, DiffResult
from xprobe.analysis.limits import Limit, format_value, nothing_to_judge, value_of, verdict
from xprobe.analysis.measure import Analysis, Question
from xprobe.analysis.results import QUANTILES, Measurement, nearest_rank
from xprobe.analysis.significance import margin, matching_ranks
from xprobe.analysis.statements import statement
from xprobe.analysis.statistics import identity, largest_first
from xprobe.capture.database import create_table
from xprobe.capture.store import Capture
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.text import listing

_RISK = 0.05
# Of a gate tripping by chance, over all its names and limits together.
_GATE_RISK = 0.001
_REPORTED = ("count", "mean", "p50", "p99", "total")
_RANKED = QUANTILES | {"max": 1000}
_VARIANCES = """SELECT number, coalesce(var_samp(latency_ns), 0)
FROM measured JOIN (SELECT number, measurement FROM figures) USING (measurement) GROUP BY number"""


class _Side:
    def __init__(self, capture: Capture, question: Question) -> None:
        self.database = capture.database
        self.analysis = Analysis(capture, question)
        self.numbers = {identity(m): n for n, m in self.analysis.numbered.items() if m.count}
        self.variances = dict(self.database.execute(_VARIANCES).fetchall()) if self.numbers else {}

    def of(self, key: tuple[object, ...]) -> Measurement:
        return self.analysis.numbered[self.numbers[key]]

    def order_statistics(self, wanted: set[tuple[int, int]]) -> dict[tuple[int, int], int]:
        if not wanted:
            return {}
        create_table(
            self.database, "wanted_ranks", {"number": "BIGINT", "rank": "BIGINT"}, [*wanted]
        )
        rows = self.database.execute(statement("order_statistics")).fetchall()
        return {(number, rank): value for number, rank, value in rows}


@dataclass(frozen=True)
class _Test:
    key: tuple[object, ...]
    metric: str
    risk: float


def diff(
    base_capture: Capture, new_capture: Capture, question: Question, limits: Sequence[Limit]
) -> tuple[DiffResult, XprobeError | None]:
    # Were only one side filtered, that alone would look like a change.
    both = quality_of([*base_capture.sources, *new_capture.sources], 0, question.min_duration_ns)
    question = replace(question, min_duration_ns=both.min_duration_ns)
    base, new = _Side(base_capture, question), _Side(new_capture, question)
    _require_samples(base, new)
    shared = [key for key in base.numbers if key in new.numbers]
    gated = {metric for limit in limits for metric in _evidence(limit)}
    gate_risk = _GATE_RISK / max(len(shared) * len(gated), 1)
    tests = [_Test(key, metric, _RISK) for key in shared for metric in _REPORTED]
    tests += [_Test(key, metric, gate_risk) for key in shared for metric in gated]
    changes = _changes(base, new, tests)
    differences = [
        Difference.of(new.of(key), {m: changes[_Test(key, m, _RISK)] for m in _REPORTED})
        for key in shared
    ]
    warnings = [
        each.model_copy(update={"message": f"{label}: {each.message}"})
        for label, side in (("base", base), ("new", new))
        for each in distinct(side.analysis.warnings)
    ]
    crossed, unproven = [], []
    for limit in limits:
        for key in base.numbers | new.numbers if limit.metric == "count" else shared:
            name = (new if key in new.numbers else base).of(key).name
            if limit.metric == "count":
                evidence = [_count_change(base, new, key)]
            else:
                evidence = [changes[_Test(key, metric, gate_risk)] for metric in _evidence(limit)]
            change = evidence[0]
            value = change.percent if limit.is_percent else change.change
            shown = f"{value:+.1f}%" if limit.is_percent and value is not None else None
            if value is None:  # from 0, so beyond any percentage
                value = change.change * 1e18
            if not limit.is_crossed_by(value):
                continue
            if any(each.significant and each.change * change.change > 0 for each in evidence):
                crossed.append(
                    (limit, name, value, shown or format_value(limit.metric, change.change))
                )
            else:
                unproven.append(name)
    result = DiffResult(
        changes=sorted(
            differences, key=lambda each: (-abs(each.total_ns.change), each.kind, each.name)
        ),
        new=largest_first([new.of(key) for key in new.numbers if key not in base.numbers]),
        vanished=largest_first([base.of(key) for key in base.numbers if key not in new.numbers]),
        base_capture=base.analysis.quality,
        new_capture=new.analysis.quality,
        warnings=warnings + _gate_warnings(unproven),
    )
    unjudged = [limit for limit in limits if not shared and limit.metric != "count"]
    return result, verdict(crossed) or nothing_to_judge(unjudged, "no name is in both captures")


def _evidence(limit: Limit) -> list[str]:
    """A few very slow calls barely move a high rank, yet many of them outdo the base's worst."""
    is_tail = QUANTILES.get(limit.metric, 0) >= QUANTILES["p90"]
    return [limit.metric, "max"] if is_tail else [limit.metric]


def _count_change(base: _Side, new: _Side, key: tuple[object, ...]) -> Change:
    before, after = (side.of(key).count if key in side.numbers else 0 for side in (base, new))
    return Change.of(before, after, after - before, after - before)


def _require_samples(base: _Side, new: _Side) -> None:
    """One empty side is a finding. Two are a mistake."""
    if not new.numbers:
        try:
            base.analysis.require_samples()
        except XprobeError as error:
            error.message = f"In neither capture. {error.message}"
            raise


def _gate_warnings(unproven: list[str]) -> list[Notice]:
    names = list(dict.fromkeys(unproven))
    message = (
        f"Past a limit, but by no more than noise could explain: {listing(names)}. "
        "The gate asks for more certainty than the 95% intervals. More samples would settle it."
    )
    return [Notice(code="WITHIN_NOISE", message=message, names=names)] if names else []


def _changes(base: _Side, new: _Side, tests: list[_Test]) -> dict[_Test, Change]:
    ranks = {}
    for test in tests:
        if test.metric in _RANKED:
            counts = base.of(test.key).count, new.of(test.key).count
            rank = nearest_rank(counts[0], _RANKED[test.metric])
            ranks[test] = matching_ranks(counts[0], rank, counts[1], test.risk)
    values = new.order_statistics(
        {(new.numbers[t.key], r) for t, pair in ranks.items() for r in pair}
    )
    changes = {}
    for test in tests:
        before, after = (value_of(side.of(test.key), test.metric) or 0 for side in (base, new))
        bounds: list[float | None] = [after - before] * 2  # a count is exact
        if test in ranks:
            found = (values.get((new.numbers[test.key], rank)) for rank in ranks[test])
            bounds = [None if each is None else each - before for each in found]
        elif test.metric != "count":
            half = margin(_spread(base, test), _spread(new, test), test.risk)
            bounds = [None if half is None else after - before + sign * half for sign in (-1, 1)]
        changes[test] = Change.of(before, after, *bounds)
    return changes


def _spread(side: _Side, test: _Test) -> tuple[int, float]:
    """The count, and the variance of the mean or of the total."""
    count, variance = side.of(test.key).count, side.variances[side.numbers[test.key]]
    return count, variance * count if test.metric == "total" else variance / count
