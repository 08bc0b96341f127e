"""Tests `--by` a value, `--where` and the values of the slowest instances, on written captures."""

import json
from collections import Counter
from contextlib import suppress
from itertools import product

import pytest
from hypothesis import strategies as st

from xprobe.analysis.diff.diff import diff
from xprobe.analysis.explain.explain import explain
from xprobe.analysis.measure.limits import check_limits, parse_limit
from xprobe.analysis.measure.measure import measure
from xprobe.analysis.relations import table_of_rows
from xprobe.analysis.values.conditions import passes
from xprobe.capture.database import open_database
from xprobe.cli.flags import parse_query, split_by
from xprobe.cli.questions import parse_question
from xprobe.cli.value_flags import ValueFlags
from xprobe.errors import XprobeError
from xprobe.values import parse_condition

from captures import event, given_in_tiers, jsonl, mark, opened, whole
from support import xprobe

U64 = 2**64 - 1
MS = 10**6
WORK = ["span:work"]
PAIR = ("span:put:entry", "span:take:entry")


def call(number, length, name="work", begin=None, end=None, start=None, **fields):
    """Returns the ends of a span, with these values on its begin and on its end."""
    start = number * 100 * MS if start is None else start
    return [
        event(phase, ts_ns, name, span_id=number, **fields)
        | ({"attrs": {"values": values}} if values else {})
        for phase, ts_ns, values in (("begin", start, begin), ("end", start + length, end))
    ]


def calls(values, name="work", first=0, length=lambda index: 100 + index):
    """Returns a span for each of some values of `v`."""
    return [
        end
        for index, value in enumerate(values)
        for end in call(first + index, length(index), name, {"v": value})
    ]


def question(events=None, pair=(None, None), by=None, value=None, where=None, **more):
    """Parses flags as the command line does."""
    flags = ValueFlags(value=value, where=where)
    query = flags.added_to(parse_query(events, *pair, None), split_by(by))
    return parse_question(query, None, False, by, None, **more)


def run(data, *flags, analyse=measure, **named):
    with opened(
        *(data if isinstance(data, list) and isinstance(data[0], bytes) else [data])
    ) as one:
        return json.loads(analyse(one, question(*flags, **named)).document())


def refusal(*arguments, **named):
    with pytest.raises(XprobeError) as caught:
        run(*arguments, **named)
    return caught.value


def counts(rows, name="v"):
    """Maps the JSON of a value to the count of its row."""
    found = {json.dumps(row["values"][name]): row["count"] for row in rows}
    assert len(found) == len(rows)
    return found


def messages(result, code):
    return [notice["message"] for notice in result["warnings"] if notice["code"] == code]


def gate(data, limit, *flags, **named):
    """Returns the error of `measure --fail-if`, or None."""
    asked = question(*flags, **named)
    with opened(data) as capture:
        limits = [parse_limit(limit, of_change=False)]
        return check_limits(measure(capture, asked), asked.query.spans, limits)


def compare(base, new, *flags, limit=None, **named):
    limits = [parse_limit(limit, of_change=True)] if limit else []
    with opened(base) as before, opened(new) as after:
        result, failure = diff(before, after, question(*flags, slowest=0, **named), limits)
    return json.loads(result.document()), failure


def test_values_of_every_type_keep_their_own_rows():
    kinds = [1, "1", True, 1.5, None, "null", "", [2, 3], [2, "3"], {"a": 1}, U64, U64 - 1, -1]
    values = [value for index, value in enumerate(kinds) for _ in range(index + 1)]
    result = run(whole(calls(values)), WORK, by=["v"])
    assert counts(result["measurements"]) == Counter(map(json.dumps, values))
    for row in result["measurements"]:
        assert json.dumps(row["slowest"][0]["values"]) == json.dumps(row["values"])


def test_values_mix_with_built_in_keys_and_come_from_both_ends():
    events = []
    for number in range(23):
        events += call(number, 9, begin={"v": number % 2}, end={"r": number % 3}, tid=number % 5)
    rows = run(whole(events), WORK, by=["v,tid", "r"])["measurements"]
    found = {(row["values"]["v"], row["values"]["r"], row["tid"]): row["count"] for row in rows}
    assert found == Counter((number % 2, number % 3, number % 5) for number in range(23))


def test_a_value_stays_with_its_own_span_where_times_collide():
    events = [
        end
        for number in range(7)
        for end in call(number, 50, begin={"v": number}, end={"r": number}, start=0)
    ]
    (row,) = run(whole(events), WORK, slowest=7)["measurements"]
    assert [one["values"] for one in row["slowest"]] == [{"v": n, "r": n} for n in range(7)]


def test_spans_without_ids_and_depth():
    outer, inner = call(0, 90, begin={"v": "outer"}), call(1, 10, begin={"v": "inner"}, start=5)
    data = whole([end | {"span_id": None} for end in outer + inner])
    (row,) = run(data, WORK, by=["depth", "v"], where=["v == inner"])["measurements"]
    assert (row["depth"], row["values"], row["latency_ns"]["total"]) == (1, {"v": "inner"}, 10)


def test_a_capture_without_values_gets_no_new_field():
    result = run(whole([*call(0, 5), mark("m", 1)]))
    assert not {"values", "rest", "where", "left_out"} & {
        *result["measurements"][0],
        *result["measurements"][0]["slowest"][0],
        *result["instants"][0],
        *result["capture"],
    }


def queue():
    """Returns 9 jobs. Each side's span has a value on the end that the pair does not use."""
    events = []
    for job in range(9):
        start = job * 100 * MS
        events += call(2 * job, 5, "put", {"both": "put"}, {"kind": job % 2}, start)
        events += call(
            2 * job + 1, 7, "take", {"both": "take"}, {"status": job % 3}, start + 100 + job
        )
    return events


def test_a_pair_has_the_values_of_both_spans_and_the_start_wins():
    result = run(whole(queue()), None, PAIR, by=["kind", "both"], where=["status != 1"])
    assert counts(result["measurements"], "kind") == {"0": 4, "1": 2}
    slowest = result["measurements"][0]["slowest"][0]
    assert slowest["latency_ns"] == 108
    assert slowest["values"] == {"kind": 0, "both": "put", "status": 2}
    assert result["capture"]["left_out"] == 3


def test_an_end_whose_id_is_repeated_does_not_take_the_value_of_another_call():
    function = {"kind": "function", "name": "take"}
    whole_call = call(1, 5, begin={"v": 7}, start=10, **function)
    _, lone_end = call(1, 5, start=30, **function)
    data = whole([mark("put", 0), *whole_call, mark("put", 20), lone_end])
    rows = run(data, None, ("mark:put", "uprobe:*:take"), by=["v"])["measurements"]
    assert counts(rows) == {"7": 1, "null": 1}


def test_an_unreadable_value_of_the_start_is_not_replaced_by_that_of_the_end():
    events = call(0, 5, "put", {"v": None}) + call(1, 5, "take", {"v": 7}, start=50)
    (row,) = run(whole(events), None, PAIR, by=["v"])["measurements"]
    assert row["values"] == row["slowest"][0]["values"] == {"v": None}


def test_a_value_is_found_by_its_expression_under_each_files_own_name():
    first = whole(call(0, 5, begin={"size": 3}), values={"size": "*(arg0 + 8)"})
    second = whole(
        call(0, 5, begin={"n": 3, "size": 4}), values={"n": "*(arg0+0x8)", "size": "arg1"}
    )
    assert counts(run([first, second], WORK, value=["v=*(arg0+8)"], by=["v"])["measurements"]) == {
        "3": 2
    }
    assert counts(run(second, WORK, by=["arg1"])["measurements"], "arg1") == {"4": 1}
    error = refusal(first, WORK, value=["size=arg2"])
    assert error.exit_status == 2
    assert "The capture's values are size=*(arg0 + 8)." in error.hints


def test_a_recorded_value_comes_before_a_built_in_key():
    data = whole(call(0, 5, begin={"name": "a"}), values={"name": "str(arg0)"})
    assert counts(run(data, WORK, by=["name"])["measurements"], "name") == {'"a"': 1}


@pytest.mark.parametrize("key", ["Input Dims", "a/b~0", "it's; --", "{x}", "*", "$", "0", "é"])
def test_any_key_of_attrs_can_be_read(key):
    begin, end = call(0, 5)
    data = whole([begin | {"attrs": {key: [[1, 2], {"n": 9}], "other": 1}}, end])
    text = f'attrs["{key}"]'
    values = [f"first={text}[0][1]", f"last={text}[-1].n"]
    (row,) = run(data, WORK, value=values, by=[text, "first", "last"])["measurements"]
    assert row["values"] == {text: [[1, 2], {"n": 9}], "first": 2, "last": 9}
    assert row["slowest"][0]["values"] == row["values"]


def test_an_unknown_word_is_a_usage_error_that_lists_what_there_is(tmp_path):
    begin, end = call(0, 5, begin={"command": "GET"})
    (path := tmp_path / "c.jsonl").write_bytes(jsonl(begin, end | {"attrs": {"Input Dims": []}}))
    for word, close in (
        ("comand", "command"),
        ("ranc", "rank"),
        ('attrs["Input Dim"]', 'attrs["Input Dims"]'),
    ):
        outcome = xprobe("measure", path, "--by", word)
        assert outcome.status == 2
        assert f"Did you mean {close}?" in outcome.stderr
        assert word.startswith("attrs") or "The built-in keys are name, pid" in outcome.stderr
        assert "The capture's values are command." in outcome.stderr


NUMBERS = [0, 1, -1, 12, 1.0, 1.5, 2**53 + 1, 2.0**53, U64, U64 - 1, -(2**63), 10**40]
TEXTS = ["", "1", "12", "0x1", "null", "true", "a", "B", "é", "😀", "a\n'\"\\", "[1, 2]"]
VALUES = [None, True, False, *NUMBERS, *TEXTS, [], [1, 2], [True, 2.0], ["a"], {"a": 1}]
WORDS = ["null", "true", "0x1", "a", "'1'", "'null'", "''", "é", "[1, 2]", "[1,2]", "^1", ", "]


def conditions_of_every_form():
    for sign, literal in product(["==", "!=", "<", "<=", ">", ">=", "~"], [*NUMBERS, *WORDS]):
        with suppress(XprobeError):
            yield parse_condition(f"v {sign} {literal}")


CONDITIONS = list(conditions_of_every_form())


def test_each_condition_in_sql_agrees_with_the_definition():
    assert len(CONDITIONS) > 140
    with open_database() as (database, _):
        texts = [(index, json.dumps(value)) for index, value in enumerate(VALUES)]
        rows = table_of_rows(database, "rows", {"id": "INTEGER", "v": "VARCHAR"}, texts)
        for condition in CONDITIONS:
            query = f"SELECT {passes(database, rows, 'v', condition)} FROM {rows} ORDER BY id"
            found = [verdict for (verdict,) in database.execute(query).fetchall()]
            assert found == list(map(condition.holds, VALUES)), condition.text


@given_in_tiers(
    st.lists(st.sampled_from(VALUES) | st.integers() | st.text(), min_size=8, max_size=30),
    st.lists(st.sampled_from(CONDITIONS), min_size=1, max_size=2),
    examples=45,
)
def test_where_agrees_with_the_definition(values, conditions):
    texts = [condition.text for condition in conditions]
    # The last span lacks the value, and each has its own bit in the total.
    data = whole(calls(values, length=lambda index: 1 << index) + call(40, 1 << len(values)))
    passed = [
        1 << index
        for index, value in enumerate([*values, None])
        if all(condition.holds(value) for condition in conditions)
    ]
    if not passed:
        assert refusal(data, WORK, where=texts).code == "NO_MATCHED_SAMPLES"
        return
    result = run(data, WORK, where=texts)
    assert result["measurements"][0]["latency_ns"]["total"] == sum(passed)
    assert result["capture"]["left_out"] == len(values) + 1 - len(passed)


def test_the_result_says_what_was_left_out():
    result = run(whole(calls(range(17))), WORK, where=["v > 3", "v <= 14"])
    assert result["capture"]["where"] == ["v > 3", "v <= 14"]
    assert messages(result, "WHERE_FILTER") == [
        "Only instances with v > 3 and v <= 14 count. Of 17 instances in the capture, 11 passed "
        "and 6 did not."
    ]


def test_a_headers_condition_applies_to_its_own_file_but_not_to_the_context():
    wait = call(50, 9, "read", kind="syscall")
    header = {
        "values": {"v": "arg0"},
        "where": ["v >= 4"],
        "selectors": WORK,
        "context": ["syscall:*"],
    }
    filtered, plain = whole(calls(range(7)) + wait, **header), whole(calls(range(13), "other"))
    # A new meaning for the name does not change what the header meant.
    result = run([filtered, plain], ["span:*", "syscall:read"], value=["v=attrs.values"])
    found = {row["name"]: row["count"] for row in result["measurements"]}
    assert found == {"work": 3, "other": 13, "read": 1}
    assert "recorded with --where, and may lack others" in messages(result, "WHERE_FILTER")[0]
    assert refusal(filtered, tree=True).exit_status == 2
    assert refusal(whole([], where=["v"])).code == "INVALID_CAPTURE"


def test_a_filter_that_leaves_nothing_shows_what_there_is():
    error = refusal(whole(calls(["GET", "SET", "SET", "12"])), WORK, where=["v == get"])
    assert error.code == "NO_MATCHED_SAMPLES"
    assert error.hints[0].endswith('The commonest values of v are SET, "12", GET.')


def test_a_selector_without_the_value_is_named_and_cannot_pass_a_limit():
    data = whole(calls([1, 2]) + call(9, 5, "other"))
    both = [*WORK, "span:other"]
    result = run(data, both, by=["v"])
    assert messages(result, "VALUE_MISSING") == [
        "No event of span:other has v, so it is shown as null."
    ]
    result = run(data, both, where=["v > 0"])
    assert messages(result, "VALUE_MISSING") == [
        "No event of span:other has v, so all are left out."
    ]
    assert "span:other has no latency" in gate(data, "p99>1s", both, where=["v > 0"]).message


def test_instants_are_counted_by_value_and_filtered():
    data = whole([mark("hit", n, attrs={"values": {"v": n % 3, "n": n}}) for n in range(20)])
    assert counts(run(data, ["mark:hit"], by=["v"], where=["n > 2"])["instants"]) == {
        "0": 6,
        "1": 6,
        "2": 5,
    }
    (row,) = run(data, where=["v == 2"])["instants"]
    assert row["count"] == 6
    assert gate(data, "count<7", ["mark:hit"], by=["v"]).details["crossed"] == [
        {"limit": "count<7", "name": "hit", "value": 6, "values": {"v": 2}}
    ]


@pytest.fixture
def five_rows(monkeypatch):
    monkeypatch.setattr("xprobe.analysis.values.rows.MOST_GROUPS", 5)


def test_values_past_the_limit_are_gathered_in_one_row(five_rows):
    marks = [mark("hit", n, attrs={"values": {"v": min(n, 8)}}) for n in range(11)]
    data = whole(calls(range(12)) + marks)
    result = run(data, by=["v"])
    (rest,) = (row for row in result["measurements"] if row.get("rest"))
    kept = [row for row in result["measurements"] if row is not rest]
    assert counts(kept) == dict.fromkeys(map(str, range(7, 12)), 1)
    assert (rest["values"], rest["count"], rest["latency_ns"]["max"]) == (None, 7, 106)
    assert rest["slowest"][0]["values"] == {"v": 6}
    assert [(row["count"], row.get("rest")) for row in result["instants"][:2]] == [
        (4, True),
        (3, None),
    ]
    assert len(messages(result, "TOO_MANY_GROUPS")) == 2
    assert not messages(run(whole(calls(range(5))), by=["v"]), "TOO_MANY_GROUPS")


def test_the_rest_is_never_judged_as_one_value(five_rows):
    data = whole(calls(range(12)))
    assert gate(data, "max>200ns", WORK, by=["v"]) is None
    assert gate(data, "count>1", WORK, by=["v"]).code == "NO_MATCHED_SAMPLES"
    assert gate(data, "p50<102ns", WORK, by=["v"]).code == "NO_MATCHED_SAMPLES"
    assert "by work (v=11) at" in gate(data, "max>110ns", WORK, by=["v"]).message
    rows = run(data, WORK, by=["v"], analyse=explain)["measurements"]
    assert [("verdict" in row, "rest" in row) for row in rows] == [(False, True)] + [
        (True, False)
    ] * 5
    with pytest.raises(XprobeError, match="more than diff compares"):
        compare(data, data, WORK, by=["v"])


def test_ends_without_values_neither_cross_a_limit_nor_look_like_a_function_that_never_ends():
    ended = [end for n in range(3) for end in call(n, 5, end={"r": 0}, kind="function")]
    data = whole(ended + [call(n, 5, kind="function")[0] for n in (7, 8)])
    result = run(data, by=["r"])
    assert counts(result["measurements"], "r") == {"0": 3, "null": 0}
    assert not messages(result, "NO_EXIT_MATCHED")
    assert gate(data, "count<3", by=["r"]) is None


def test_a_straggler_is_found_across_values_and_never_from_a_part():
    def rank(number):
        events = calls(
            [n % 4 for n in range(12)], length=lambda n: (30 if number == 1 else 10) * MS + n
        )
        return whole([{"kind": "process", "pid": 1, "rank": number}, *events])

    ranks = list(map(rank, range(3)))
    assert (
        run(ranks, WORK, by=["rank,v"])["straggler"] == run(ranks, WORK, by=["rank"])["straggler"]
    )
    result = run(ranks, WORK, by=["rank"], where=["v < 3"])
    assert "straggler" not in result
    assert "--where" in messages(result, "NO_STRAGGLER")[0]


def test_the_probes_of_calls_that_are_left_out_still_count_in_the_cost():
    probes = [{"kind": "function", "name": "work", "id": 1, "probe_cost_ns": 10, "hit_cost_ns": 7}]
    fields = {"kind": "function", "probe": 1}
    events = call(0, 1000, begin={"v": "outer"}, **fields)
    for number in (1, 2, 3):
        events += call(number, 50, begin={"v": "inner"}, start=100 * number, **fields)
    (row,) = run(whole(events, probes=probes), where=["v == outer"])["measurements"]
    assert (row["probe_hits"], row["probe_cost_ns"]) == (8, 10 + 6 * 7)
    # Where the recording left them out, their cost is not known.
    header = {
        "probes": [probes[0] | {"values": ["v"]}],
        "values": {"v": "arg0"},
        "where": ["v == outer"],
    }
    assert run(whole(events[:2], **header))["measurements"][0]["probe_cost_ns"] is None


def test_a_warning_of_probe_cost_names_the_values_that_it_is_true_of():
    probes = [{"kind": "function", "name": "work", "id": 1, "probe_cost_ns": 90, "hit_cost_ns": 9}]
    fields = {"kind": "function", "probe": 1}
    events = call(0, 100, begin={"v": "quick"}, **fields) + call(
        1, MS, begin={"v": "long"}, **fields
    )
    (message,) = messages(run(whole(events, probes=probes), by=["v"]), "PROBE_COST")
    assert message.startswith("Most of the latency of work (v=quick) is the probes' own cost")


@pytest.mark.parametrize("flag", ["tree", "coverage"])
def test_what_is_of_all_calls_refuses_values(flag):
    for flags in ({"by": ["v"]}, {"where": ["v > 1"]}):
        assert refusal(whole(calls([1])), WORK, **flags, **{flag: True}).exit_status == 2


def test_diff_compares_rows_of_equal_values():
    values = [1, True, [1, 2]] * 40
    base = whole(calls([*values, "gone"], length=lambda n: 1000 + n))
    new = whole(calls([*values, "1"], length=lambda n: (3000 if n % 3 == 1 else 1000) + n))
    result, failure = compare(base, new, WORK, by=["v"], limit="p50>+50%")
    changes = {json.dumps(row["values"]["v"]): row["p50_ns"]["change"] for row in result["changes"]}
    assert changes == {"true": 2000, "1": 0, "[1, 2]": 0}
    assert (counts(result["new"]), counts(result["vanished"])) == ({'"1"': 1}, {'"gone"': 1})
    assert "by work (v=true) at" in failure.message


def test_diff_applies_the_condition_of_either_header_to_both():
    base = whole(calls(range(9)), values={"v": "arg0"})
    new = whole(calls(range(5, 9)), values={"v": "arg0"}, where=["v > 4"])
    result, _ = compare(base, new, WORK)
    assert result["changes"][0]["count"]["change"] == 0
    assert result["base_capture"]["left_out"] == 5
    with pytest.raises(XprobeError) as caught:
        compare(whole(call(0, 5)), new, WORK)
    assert caught.value.message == "base: The capture has no value 'v'."


def test_diff_refuses_a_new_meaning_for_a_name_that_one_header_tests():
    base = whole(calls(range(9)), values={"v": "arg0"})
    new = whole(calls(range(5, 9)), values={"v": "arg0"}, where=["v > 4"])
    with pytest.raises(XprobeError, match="another meaning"):
        compare(base, new, WORK, value=["v=attrs.values"])


def test_events_that_were_filtered_while_recording_are_not_paired_by_order():
    ends = [
        mark(name, ts_ns, attrs={"values": {"v": 1}}) | {"kind": "usdt"}
        for name, ts_ns in (("put", 0), ("take", 900))
    ]
    header, pair = {"values": {"v": "arg0"}, "where": ["v == 1"]}, ("usdt:*:*:put", "usdt:*:*:take")
    assert refusal(whole(ends, **header), None, pair).code == "AMBIGUOUS_PAIRING"
    unfiltered = whole(ends, **header, pair={"start": pair[0], "end": pair[1]})
    assert run(unfiltered)["measurements"][0]["count"] == 1


def mixed_requests():
    """Returns quick and long requests. One quick one waits for a disk, yet is not the longest."""
    events = []
    for n in range(40):
        kind, length = ("long", 50 * MS) if n % 2 else ("quick", MS)
        if n == 10:
            length += 8 * MS
            events += call(100, 8 * MS, "fsync", start=n * 100 * MS + 10, kind="syscall")
        events += call(n, length, begin={"v": kind, "id": n})
    return whole(events, selectors=WORK, context=["syscall:*", "sched:off_cpu"])


@pytest.mark.parametrize("flags", [{"by": ["v"]}, {"where": ["v == quick"]}])
@pytest.mark.parametrize("events", [WORK, None])
def test_explain_compares_an_instance_with_its_own_row_and_keeps_the_context(events, flags):
    row = run(mixed_requests(), events, analyse=explain, **flags)["measurements"][-1]
    assert (row["count"], sum(row["typical_ns"].values())) == (20, MS)
    slowest = row["slowest"][0]
    assert slowest["values"] == {"v": "quick", "id": 10}
    assert (slowest["cause"], slowest["breakdown_ns"]["io"]) == ("io", 8 * MS)
    assert row["verdict"]["slow_instances"] == 1


def test_spans_and_instants_accompany_a_pair():
    data = whole([*queue(), mark("hit", 3)])
    result = run(data, ["span:take", "mark:hit"], PAIR)
    rows = {(row["kind"], row["count"], row["latency_ns"]["max"]) for row in result["measurements"]}
    assert rows == {("pair", 9, 108), ("span", 9, 7)}
    assert [row["count"] for row in result["instants"]] == [1]
    assert len(run(data, None, PAIR, all_spans=True)["measurements"]) == 3


def test_a_pair_and_its_own_span_stay_two_rows_in_diff():
    data = whole(queue())
    result, _ = compare(data, data, ["span:put"], ("span:put", "span:put"))
    assert [(row["kind"], row["count"]["new"]) for row in result["changes"]] == [
        ("pair", 9),
        ("span", 9),
    ]


def test_spans_do_not_hide_a_pair_without_latency():
    data, flags = whole(queue()), (["span:put"], ("span:put", "mark:never"))
    assert "mark:never matched 0 events" in messages(run(data, *flags), "NO_EVENTS")[0]
    assert "span:put -> mark:never has no latency" in gate(data, "p99>1s", *flags).message
    assert gate(data, "count<1", *flags).exit_status == 5
    assert "has no latency in the base" in compare(data, data, *flags, limit="p50>+9%")[1].message


def test_an_explained_pair_names_the_spans_inside_it():
    events = []
    for n in range(30):
        start, parse = n * 100 * MS, (20 * MS if n == 17 else MS)
        events += [mark("in", start), mark("out", start + parse + 2000)]
        events += call(n, parse, "parse", start=start + 1000)
    data = whole(events, selectors=["mark:*", "span:parse"], context=["syscall:*", "sched:off_cpu"])
    pair, span = run(data, ["span:parse"], ("mark:in", "mark:out"), analyse=explain)["measurements"]
    assert (pair["kind"], span["name"]) == ("pair", "parse")
    assert pair["verdict"]["findings"][0]["details"][0]["what"] == "in parse"
    assert span["verdict"]["slow_instances"] == 1


def test_the_next_command_for_a_keyed_pair_has_its_key():
    ends = [
        mark("in", 0, attrs={"values": {"id": 7}}),
        mark("out", 9, attrs={"values": {"arg1": 7}}),
    ]
    pair = {"start": "mark:in", "end": "mark:out", "key": "id", "to_key": "arg1"}
    data = whole(ends, selectors=["mark:*"], pair=pair, values={"id": "job->id", "arg1": "arg1"})
    (row,) = run(data, analyse=explain)["measurements"]
    assert "--to mark:out --key 'job->id' --to-key arg1 --pid 1" in row["verdict"]["next_command"]
