"""`diff`: what changed between two captures, and whether chance could explain it."""

from collections.abc import Sequence
from dataclasses import replace

from xprobe.analysis.diff.gate import judge_changes
from xprobe.analysis.diff.results import Difference, DiffResult
from xprobe.analysis.diff.sides import Measured, Row, changes
from xprobe.analysis.measure.caveats import quality_of
from xprobe.analysis.measure.limits import Limit
from xprobe.analysis.measure.measure import Question
from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.measure.statistics import largest_first
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError

_RISK = 0.05
_REPORTED = ("count", "mean", "p50", "p99", "total")


def diff(
    base_capture: Capture, new_capture: Capture, question: Question, limits: Sequence[Limit]
) -> tuple[DiffResult, XprobeError | None]:
    # Were only one side filtered, that alone would look like a change.
    both = quality_of([*base_capture.sources, *new_capture.sources], 0, question.min_duration_ns)
    question = replace(question, min_duration_ns=both.min_duration_ns)
    base, new = Measured(base_capture, question), Measured(new_capture, question)
    _require_samples(base, new)
    failure, gate_warnings = judge_changes(base, new, question.query.spans, limits)
    warnings = [
        each.model_copy(update={"message": f"{label}: {each.message}"})
        for label, side in (("base", base), ("new", new))
        for each in side.warnings
    ]
    shared = [key for key in base.rows if key in new.rows]
    differences = _differences(new, [(base.rows.pop(key), new.rows.pop(key)) for key in shared])
    result = DiffResult(
        changes=differences,
        new=_remaining(new),
        vanished=_remaining(base),
        base_capture=base.quality,
        new_capture=new.quality,
        warnings=warnings + gate_warnings,
    )
    return result, failure


def _require_samples(base: Measured, new: Measured) -> None:
    """One empty side is a finding. Two are a mistake, and a refused pairing is no answer."""
    for label, error in (("base", base.why_empty), ("new", new.why_empty)):
        if error and error.code == Code.AMBIGUOUS_PAIRING:
            error.message = f"{label}: {error.message}"
            raise error
    if base.why_empty and new.why_empty:
        base.why_empty.message = f"In neither capture. {base.why_empty.message}"
        raise base.why_empty


def _differences(new: Measured, pairs: list[tuple[Row, Row]]) -> list[Difference]:
    """It empties `pairs` as it goes, so that the rows' memory serves the result."""
    columns = {metric: changes(new, pairs, metric, _RISK) for metric in _REPORTED}
    differences = []
    while pairs:
        _, after = pairs.pop()
        found = {metric: column.pop() for metric, column in columns.items()}
        differences.append(Difference.of(after.measurement(), found))
    differences.reverse()
    return sorted(differences, key=lambda each: (-abs(each.total_ns.change), each.kind, each.name))


def _remaining(side: Measured) -> list[Measurement]:
    return largest_first([side.rows.pop(key).measurement() for key in [*side.rows]])
