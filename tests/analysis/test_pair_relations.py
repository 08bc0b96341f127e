"""The relations that pairing returns: what their rows hold, and that they stay as they are."""

import subprocess
import sys
from typing import get_args
from unittest.mock import patch

import pytest

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.pairing.choice import pair_sides
from xprobe.analysis.pairing.policies import Policy
from xprobe.analysis.pairing.policies.table import POLICIES
from xprobe.analysis.pairing.sides import Side, Sides
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.report.report import report
from xprobe.selectors import Query

from captures import event, faults, mark, opened, span, whole

ON_GPU = {"kind": "kernel", "tid": 0, "device": 0, "stream": 7}
EVENTS = [
    event("begin", 0, "job", span_id=41),
    *span(10, 5, "launch", kind="gpu_api", correlation_id=9),
    *span(20, 30, "gemm", correlation_id=9, **ON_GPU),
    *span(60, 10, "relu", **ON_GPU),
    event("end", 100, "job", span_id=41, tid=2),
    mark("sent", 200),
    mark("done", 210),
    mark("handed_over", 220, tid=3),
]


@pytest.fixture(scope="module")
def pairer():
    with opened(whole(EVENTS, selectors=["span:job"], context=["sched:off_cpu"])) as capture:
        yield SpanPairer(EventGroups(capture))


def matched(groups, pairs):
    """Returns each pair's names, tids and key, and checks both its ends against their events."""
    rows = groups.capture.database.execute(
        "SELECT first.name, last.name, start_tid, end_tid, key, "
        "(start_group, start_pid, start_tid, start_ns, end_group, end_pid, end_tid, end_ns) = ("
        "first.group_id, first.pid, first.tid, first.ts_ns, last.group_id, last.pid, last.tid, "
        f"last.ts_ns) FROM {pairs} JOIN {groups.events} AS first ON first.line = start_line "
        f"JOIN {groups.events} AS last ON last.line = end_line ORDER BY start_ns"
    ).fetchall()
    assert all(row[-1] for row in rows)
    return [row[:-1] for row in rows]


@pytest.mark.parametrize(
    ("start", "end", "policy", "expected"),
    [
        ("span:job", "span:job", "exact", ("job", "job", 1, 2, 41)),
        ("span:job", "cuda:kernel_end", "exact", ("job", "gemm", 1, 0, 9)),
        ("cuda:api:*", "cuda:kernel_start", "exact", ("launch", "gemm", 1, 0, 9)),
        ("cuda:kernel_end", "cuda:kernel_start", "stream-order", ("gemm", "relu", 0, 0, None)),
        ("mark:sent", "mark:done", None, ("sent", "done", 1, 1, None)),
        ("mark:sent", "mark:done", "stack-nested", ("sent", "done", 1, 1, None)),
        ("mark:sent", "mark:handed_over", "first-after", ("sent", "handed_over", 1, 3, None)),
        ("mark:sent", "mark:handed_over", "nearest", ("sent", "handed_over", 1, 3, None)),
        ("mark:sent", "mark:handed_over", "next", ("sent", "handed_over", 1, 3, None)),
    ],
)
def test_a_pair_identifies_both_its_ends(pairer, start, end, policy, expected):
    first, last = (Side(pairer.groups, selector) for selector in Query.between(start, end).pair)
    _, paired = pair_sides(Sides(pairer, first, last, same_thread=False), policy)
    assert matched(pairer.groups, paired.pairs) == [expected]


def test_spans_do_not_depend_on_what_else_was_paired(pairer):
    groups = pairer.groups
    kernels = [group for group in groups.all if group.kind == "kernel"]
    fresh = SpanPairer(groups)
    before, _ = fresh.pair(kernels)
    everything, _ = fresh.pair_all()
    reused = SpanPairer(groups)
    reused.pair_all()
    after, _ = reused.pair(kernels)
    assert [row[0] for row in matched(groups, before)] == ["gemm", "relu"]
    assert matched(groups, after) == matched(groups, before)
    assert [row[0] for row in matched(groups, everything)] == ["job", "launch", "gemm", "relu"]


def test_a_report_pairs_each_kind_once(pairer):
    original = SpanPairer._pair_scopes
    with patch.object(SpanPairer, "_pair_scopes", autospec=True, side_effect=original) as pairing:
        assert report(pairer.groups.capture).explained
    scopes = [scope for call in pairing.call_args_list for scope in call.args[1]]
    assert sorted(scopes) == sorted({group.id_scope for group in pairer.groups.all})


def test_a_repeated_id_in_one_kind_hides_no_fault_of_another():
    repeated = [*span(0, 1, span_id=1), *span(10, 1, span_id=1)]
    backwards = span(300, -1, kind="nvtx", span_id=1)
    assert faults(whole(repeated + backwards)) == {"DUPLICATE_SPAN_ID": 1, "END_BEFORE_BEGIN": 1}


def test_every_policy_is_in_the_table():
    assert tuple(POLICIES) == get_args(Policy)


def test_a_recording_can_name_a_policy_without_loading_duckdb():
    program = "import sys, xprobe.analysis.pairing.policies; sys.exit('duckdb' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
