"""Picks out of a verdict what `explain` prints of it."""

from xprobe.analysis.explain.results import Group
from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.report.results import Judgement, RootCause

MOST_CAUSES = 8
_MOST_FINDINGS, _MOST_DETAILS = 4, 3
# A phase that grew is named if it has this share of the time lost.
_NOTABLE_PHASE = 0.05


def is_telling(group: Group) -> bool:
    """Says whether anything is known of a group's cause."""
    return group.part != "unknown" or len(group.chain) > 1


def judgement_of(row: Measurement) -> Judgement:
    verdict = row.verdict
    assert verdict
    remarks = [
        growth.text
        for growth in verdict.phases or ()
        if growth.compilations or growth.excess_ns >= _NOTABLE_PHASE * verdict.excess_ns
    ]
    if verdict.usual_cause:
        remarks.append(f"Most of that: {verdict.usual_cause}")
    # A list in which every cause is unknown says no more than the verdict.
    groups = verdict.groups if any(map(is_telling, verdict.groups)) else []
    findings = verdict.findings[:_MOST_FINDINGS] + ([verdict.gpu_idle] if verdict.gpu_idle else [])
    return Judgement(
        text=verdict.text,
        slow_instances=verdict.slow_instances,
        remarks=remarks,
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
