"""`--key` pairs by equal values, and refuses a key that tells nothing apart."""

import json
import random
from collections import Counter

import pytest

from xprobe.analysis.measure.measure import Analysis, measure
from xprobe.analysis.measure.question import Question
from xprobe.analysis.pairing.policies import expected_policy
from xprobe.cli.flags import parse_query
from xprobe.cli.value_flags import ValueFlags
from xprobe.errors import XprobeError

from captures import HEADER, event, jsonl, mark, opened, span, whole
from support import slow, warning, xprobe

A_TO_B = ("mark:a", "mark:b")
RECORDED = {"start": "mark:a", "end": "mark:b", "key": "id", "to_key": "id"}
SECOND = 10**9
ABSENT = object()


def keyed(name, at, key, **fields):
    return mark(name, at, **fields, attrs={"values": {} if key is ABSENT else {"id": key}})


def in_order(names, key=7, at=0, **fields):
    return [keyed(name, at + 10 * index, key, **fields) for index, name in enumerate(names)]


def question(between=A_TO_B, policy=None, same_thread=False, **flags):
    query = ValueFlags(**flags).added_to(parse_query(None, *between, policy))
    return Question(query=query, policy=policy, same_thread=same_thread, slowest=1000)


def measured(*files, key="id", **options):
    files = [file if isinstance(file, bytes) else whole(file) for file in files]
    with opened(*files) as capture:
        return json.loads(measure(capture, question(key=key, **options)).document())


def figures(result):
    """Returns the latencies, and the counts of unmatched starts, unmatched ends and doubts."""
    found = result["measurements"][0]
    latencies = sorted(each["latency_ns"] for each in found["slowest"])
    return latencies, found["unmatched_start"], found["unmatched_end"], found["ambiguous"]


def refusal(*files, code="AMBIGUOUS_PAIRING", **options):
    with pytest.raises(XprobeError) as raised:
        measured(*files, **options)
    assert raised.value.code == code
    return " ".join(raised.value.hints)


def brute_force(events, across_processes, same_thread):
    """Returns the rows that the rules give, as the times of both ends and whether in doubt."""
    rows, open_starts, since_unmatched_start = [], {}, {}
    for each in sorted(events, key=lambda each: each["ts_ns"]):
        key, at, is_start = each["attrs"]["values"].get("id"), each["ts_ns"], each["name"] == "a"
        items = key if isinstance(key, list) and key else [None if key == [] else key]
        words = [item + 2**64 if isinstance(item, int) and item < 0 else item for item in items]
        for index, item in enumerate(words):
            if item is None or str(item).endswith("…"):
                rows.append([at, None, False] if is_start else [None, at, False])
                continue
            whose = item, across_processes or each["pid"], same_thread and each["tid"]
            waiting = open_starts.setdefault(whose, [])
            if not is_start and len(waiting) > (listed := words[index:].count(item)):
                del waiting[:-listed]
                since_unmatched_start[whose] = []
            if is_start:
                waiting.append([at, None, False])
                rows.append(waiting[-1])
            elif waiting:
                row = waiting.pop()
                row[1] = at
                since_unmatched_start.get(whose, []).append(row)
            else:
                rows.append([None, at, False])
                for row in since_unmatched_start.pop(whose, ()):
                    row[2] = True
    return Counter(map(tuple, rows))


@pytest.mark.parametrize("seed", [*range(4), *map(slow, range(4, 40))])
def test_it_agrees_with_brute_force(seed):
    generator = random.Random(seed)
    scalars = [0, 1, 2, "1", "x'y", 'a"…b', -1, 2**64 - 1, -(2**63), 2**63, 2**70, 1.5, None, "c…"]

    def some_key():
        if generator.random() < 0.3:
            return generator.choices(scalars[:7], k=generator.randrange(4)) + generator.choice(
                [[], [], ["…"], [None]]
            )
        return generator.choice([*scalars, ABSENT])

    events = [
        keyed(generator.choice("ab"), at, some_key(), pid=generator.randrange(2), tid=at % 3)
        for at in generator.sample(range(10_000), 900)
    ]
    across_processes, same_thread = bool(seed & 1), bool(seed & 2)
    asked = question(
        policy="key", same_thread=same_thread, key="id", across_processes=across_processes
    )
    with opened(whole(events)) as capture:
        pairs = Analysis(capture, asked).measured.pairs
        rows = capture.database.execute(f"SELECT start_ns, end_ns, ambiguous FROM {pairs}")
        assert Counter(rows.fetchall()) == brute_force(events, across_processes, same_thread)


def test_jobs_that_overtake_one_another_pair_across_threads():
    starts = [keyed("a", at, key) for at, key in [(0, 1), (1, 2), (2, -3), (3, 4), (50, 4)]]
    ends = [keyed("b", at, key, tid=key % 5) for at, key in [(9, 2**64 - 3), (20, 2), (61, 4)]]
    result = measured([*starts, *ends, keyed("b", 70, 9)])
    assert figures(result) == ([7, 11, 19], 2, 1, 0)
    found = result["measurements"][0]
    assert (found["match"], found["confidence"]) == ("key", "exact")


def test_one_end_serves_all_the_starts_that_it_lists():
    starts = [keyed("a", at, f"r{at}") for at in range(4)] + [keyed("a", 5, None)]
    result = measured([*starts, keyed("b", 10, ["r2", "r0", "r2", "r1", "…"])])
    assert figures(result) == ([8, 9, 10], 2, 2, 0)
    assert "for 1 start and 1 end" in warning(result, "KEYS_MISSING")["message"]


def test_a_batch_that_lists_one_key_for_each_of_its_starts_ends_them_all():
    events = [*in_order("aaa", "same"), keyed("b", 50, ["same"] * 3)]
    assert figures(measured(events)) == ([30, 40, 50], 0, 0, 0)


def test_batches_that_share_out_the_starts_of_one_key_are_refused():
    events = [*in_order("aaa", "same"), keyed("b", 50, ["same"] * 2), keyed("b", 60, ["same"])]
    assert "only one instance has at a time" in refusal(events)


def test_a_key_is_found_on_either_end_of_a_span_and_may_be_spelt_differently():
    def call(name, at, begin, end):
        return [
            event("begin", at, name, span_id=at, attrs=begin),
            event("end", at + 2, name, span_id=at, attrs=end),
        ]

    events = [
        *call("make", 0, None, {"values": {"ret": 5}}),
        *call("make", 10, None, {"values": {"ret": 6}}),
        *call("free", 20, {"job": {"ids": [6]}}, None),
        *call("free", 40, {"job": {"ids": [5]}}, None),
    ]
    result = measured(events, between=("span:make", "span:free"), key="ret", to_key="attrs.job.ids")
    assert figures(result) == ([12, 42], 0, 0, 0)


def test_an_event_on_both_sides_gives_the_intervals_of_its_key():
    events = [keyed("a", at, key) for at, key in [(0, 1), (1, 2), (5, 1), (8, 2), (16, 1)]]
    assert figures(measured(events, between=("mark:a", "mark:a"))) == ([5, 7, 11], 2, 2, 0)


def test_keys_pair_between_the_captures_of_one_host_only():
    sent = whole([keyed("a", 0, 1), keyed("a", 3, 2)], host="h", boot_id="1")
    here = whole([keyed("b", 7, 1, pid=2)], host="h", boot_id="1")
    elsewhere = whole([keyed("b", 9, 2, pid=2)], host="i", boot_id="2")
    assert figures(measured(sent, here, elsewhere, across_processes=True)) == ([7], 1, 1, 0)
    refusal(sent, here, code="NO_MATCHED_SAMPLES")


@pytest.mark.parametrize("order", ["aaabbb", "aabababb" * 9, "aa" + "ba" * 200 + "bb"])
def test_a_key_that_instances_share_is_refused_unless_the_policy_is_named(order):
    hints = refusal(in_order(order))
    assert "--match key" in hints
    assert "--same-thread" not in hints
    warning(measured(in_order(order), policy="key"), "KEYS_REUSED")


def test_a_key_that_is_rarely_shared_is_counted():
    result = measured(in_order("ab" * 99 + "aabb"))
    assert figures(result) == ([10] * 100, 1, 1, 1)
    assert "1 of 100 pairs" in warning(result, "KEYS_REUSED")["message"]
    refusal(in_order("ab" * 98 + "aabb"))


def test_a_key_that_only_threads_share_proposes_same_thread():
    events = in_order("ab" * 5) + in_order("ab" * 5, at=3, tid=2)
    assert "--same-thread" in refusal(events)
    assert figures(measured(events, same_thread=True)) == ([10] * 10, 0, 0, 0)


def test_a_key_that_is_handed_on_before_the_end_returns_proposes_its_entry():
    events = []
    for job in range(6):
        attrs, at = {"values": {"id": job // 2}}, 100 * (job // 2) + 20 * (job % 2)
        events.append(keyed("a", at, job // 2))
        events.append(event("begin", at + 10, "free", span_id=job, attrs=attrs))
        events.append(event("end", at + 40, "free", span_id=job))
    assert ":entry" in refusal(events, between=("mark:a", "span:free"))
    assert figures(measured(events, between=("mark:a", "span:free:entry"))) == ([10] * 6, 0, 0, 0)


@pytest.mark.parametrize("span_ids", [(1, 2), (1, 1), (None, None)])
def test_the_exit_of_a_function_has_the_key_of_its_own_entry(span_ids):
    events = [keyed("a", 0, 5), keyed("a", 1, 6)]
    for at, key, span_id in zip((10, 30), (6, 5), span_ids, strict=True):
        fields = {"kind": "function", "span_id": span_id}
        events.append(event("begin", at, "done", **fields, attrs={"values": {"id": key}}))
        events.append(event("end", at + 2, "done", **fields))
    assert figures(measured(events, between=("mark:a", "uprobe:app:done"))) == ([11, 32], 0, 0, 0)


def around_a_gap(keys):
    """Returns two true pairs, and between them a start and an end with nothing from 3 s to 6 s."""
    first, second, third = keys
    return [
        *in_order("ab", first),
        keyed("a", 3 * SECOND, second),
        keyed("b", 6 * SECOND, second),
        *in_order("ab", third, at=6 * SECOND + 5),
    ]


GAP = {"start_ns": 4 * SECOND, "end_ns": 5 * SECOND}
GAPS = {
    "loss": lambda events: [whole([*events, {"kind": "loss", "count": 2, "ts_ns": 5 * SECOND}])],
    "missed": lambda events: [
        jsonl(
            HEADER,
            *events,
            {"kind": "footer", "missed": [{"pid": 1, "selectors": ["mark:b"]} | GAP]},
        )
    ],
    "two recordings": lambda events: [
        whole(events[:3], boot_id="1"),
        whole(events[3:], boot_id="1", start_ns=5 * SECOND),
    ],
}


@pytest.mark.parametrize("gap", GAPS)
def test_no_pair_spans_a_gap_if_keys_are_reused(gap):
    result = measured(*GAPS[gap](around_a_gap([7, 7, 7])))
    assert figures(result) == ([10, 10], 1, 1, 0)
    assert "Left out 1 pair " in warning(result, "KEYS_REUSED")["message"]
    assert figures(measured(*GAPS[gap](around_a_gap([7, 8, 9])))) == ([10, 10, 3 * SECOND], 0, 0, 0)


def test_no_pair_spans_two_windows():
    window = {"start_ns": 0, "duration_ns": 4 * SECOND, "period_ns": 5 * SECOND, "repeat": 0}
    result = measured(whole(around_a_gap([7, 7, 7]), windows=[window]))
    assert figures(result) == ([10, 10], 1, 1, 0)


def test_a_loss_at_an_unknown_time_leaves_no_pair_of_a_reused_key():
    data = jsonl(HEADER, *in_order("abab"), {"kind": "footer", "dropped": {"ebpf": 2}})
    assert "Left out 2 pairs" in refusal(data, code="NO_MATCHED_SAMPLES")


def overtaking(kind="mark", attrs=lambda job: None):
    """Returns jobs of which each second one ends first, on other threads than they start on."""
    return [
        event("instant", 100 * (job // 2) + at, name, kind=kind, tid=tid, attrs=attrs(job))
        for job in range(20)
        for name, at, tid in [("a", job % 2, 1), ("b", 50 - 20 * (job % 2), 2 + job % 2)]
    ]


def test_a_refusal_proposes_a_key_only_where_one_can_help():
    values = {"pool": "arg0", "job->id": "job->id"}
    events = overtaking(attrs=lambda job: {"values": {"pool": 5, "job->id": job}})
    assert "--key 'job->id'." in refusal(whole(events, values=values), key=None)
    assert "--key 'job->id'." in refusal(whole(events, values=values), key="pool")
    assert "--key attrs.n." in refusal(overtaking(attrs=lambda job: {"k": 1, "n": job}), key=None)
    assert "--key" not in refusal(overtaking(attrs=lambda job: {"k": 1}), key=None)
    between = ("usdt:app:pool:a", "usdt:app:pool:b")
    assert "record again" in (hints := refusal(overtaking("usdt"), between=between, key=None))
    assert "--key arg0" in hints


def test_a_capture_is_paired_by_the_key_that_it_was_recorded_with():
    events = overtaking(attrs=lambda job: {"values": {"id": job, "twin": job ^ 1}})
    data = whole(events, pair=RECORDED, values={"id": "arg0", "twin": "arg1"})
    by_id, in_turn = ([29] * 10 + [50] * 10, 0, 0), ([30] * 10 + [49] * 10, 0, 0)
    for between in (A_TO_B, (None, None)):
        assert figures(measured(data, between=between, key=None))[:3] == by_id
        assert figures(measured(data, between=between, key=None, policy="key"))[:3] == by_id
        assert figures(measured(data, between=between, key="arg0", to_key="twin"))[:3] == in_turn
        named = measured(data, between=between, key=None, policy="first-after")
        assert figures(named)[:3] == in_turn


def test_the_recorded_key_also_pairs_the_other_ends_of_the_recorded_spans():
    def call(name, at, job):
        values = {"values": {"id": job}}
        return [
            event("begin", at, name, span_id=at, attrs=values),
            event("end", at + 2, name, span_id=at),
        ]

    events = [*call("a", 10, 1), *call("a", 20, 2), *call("b", 30, 2), *call("b", 50, 1)]
    data = whole(events, pair=RECORDED | {"start": "span:a", "end": "span:b"})
    assert figures(measured(data, between=("span:a", "span:b:entry"), key=None))[0] == [10, 40]


def test_a_key_that_is_also_a_value_is_read_once():
    query = question(key="job -> id", value=["id=job->id"]).query
    assert [value.name for value in query.values_and_keys] == ["id"]


def test_the_spans_of_a_recording_are_measured_beside_its_pair():
    data = whole([*in_order("ab"), *span(0, 4)], pair=RECORDED, spans=["span:work"])
    rows = measured(data, between=(None, None), key=None)["measurements"]
    assert [(row["name"], row["latency_ns"]["max"]) for row in rows] == [
        ("mark:a -> mark:b", 10),
        ("work", 4),
    ]


def test_a_key_and_a_policy_must_agree():
    events, invalid = in_order("ab"), "INVALID_CORRELATION_POLICY"
    assert "--key" in refusal(events, code=invalid, key=None, policy="key")
    refusal(events, code=invalid, policy="next")
    assert "--from" in refusal(events, code="INVALID_USAGE", between=(None, None))
    assert "Did you mean id?" in refusal(events, code="INVALID_USAGE", key="idd")
    assert expected_policy(question(key="arg0").query, None) == "key"


def test_a_recording_with_a_key_and_no_pair_is_refused_before_it_starts():
    xprobe("trace", "--json", "--key", "arg0", "--", "true").error("INVALID_USAGE", 2)
