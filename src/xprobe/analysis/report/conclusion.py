"""Picks out of a verdict what `explain` prints of it."""

from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.report.results import Judgement, RootCause

MOST_CAUSES = 8
_MOST_FINDINGS, _MOST_DETAILS = 4, 3


def judgement_of(row: Measurement) -> Judgement:
    verdict = row.verdict
    assert verdict
    groups = verdict.telling_groups
    findings = verdict.findings[:_MOST_FINDINGS] + ([verdict.gpu_idle] if verdict.gpu_idle else [])
    return Judgement(
        text=verdict.text,
        slow_instances=verdict.slow_instances,
        remarks=verdict.remarks,
        causes=[
            RootCause(
                count=group.count, excess_ns=group.excess_ns, part=group.part, text=group.text
            )
            for group in groups[:MOST_CAUSES]
        ],
        other_count=sum(group.count for group in groups[MOST_CAUSES:]),
        other_ns=sum(group.excess_ns for group in groups[MOST_CAUSES:]),
        findings=[
            finding.model_copy(update={"details": finding.details[:_MOST_DETAILS]})
            for finding in findings
        ],
        needs_findings=not (groups and groups[0].stack) or bool(verdict.gpu_idle),
        typical_ns=row.typical_ns,
        next_command=verdict.next_command,
    )
