"""What the aggregator does at its bounds, and with events that come late or never."""

import ctypes
import struct
from dataclasses import replace

import pytest
from feeding import aggregated, aggregator_for, batch_of, question_of, result_of

from xprobe.collectors.batch import ENTRY_BYTES, xp
from xprobe.errors import Code, XprobeError
from xprobe.recording.instances.bounds import Bounds

from captures import event, mark, span
from support import by_name, codes, counts, slow, warning

GROUPS = 100
PAIR = "mark:put -> mark:got"


def keyed(**flags):
    return question_of(pair=("mark:put", "mark:got"), key="attrs.id", **flags)


def put(ts_ns, key):
    return mark("put", ts_ns, attrs={"id": key})


def got(ts_ns, key):
    return mark("got", ts_ns, attrs={"id": key})


def saturation(result):
    return warning(result, "AGGREGATE_SATURATED")["message"]


def test_percentiles_are_within_the_bound():
    lengths = [37 * number**2 + 11 for number in range(1, 1001)]
    events = [end for length in lengths for end in span(0, length, span_id=length)]
    (row,) = aggregated(events, question_of("span:work"))["measurements"]
    for name, rank in {"p50": 500, "p90": 900, "p99": 990, "p999": 999}.items():
        assert row["latency_ns"][name] == pytest.approx(lengths[rank - 1], rel=0.0625)
    for bucket in row["histogram"]:
        assert bucket["count"] == sum(bucket["from_ns"] <= ns < bucket["to_ns"] for ns in lengths)


def test_groups_past_the_limit_share_one_row_and_the_first_stay_exact():
    users = [*range(GROUPS + 37), 5, GROUPS + 1]
    events = [
        end
        for number, user in enumerate(users)
        for end in span(0, number + 1, span_id=number, attrs={"user": user})
    ]
    result = aggregated(
        events, question_of("span:work", by=["attrs.user"], slowest=1), groups=GROUPS
    )
    rest, *rows = result["measurements"]
    assert (rest["rest"], rest["values"], rest["count"]) == (True, None, 38)
    assert rest["slowest"][0]["values"] == {"attrs.user": GROUPS + 1}
    assert len(rows) == GROUPS
    assert (rows[0]["values"], rows[0]["count"]) == ({"attrs.user": 5}, 2)
    assert "gathered 38 instances" in saturation(result)


def test_names_that_number_themselves_use_up_no_rows():
    names = [name for number in range(1237) for name in (f"step {number}", f"layer#{number % 40}")]
    events = [
        end for number, name in enumerate(names) for end in span(0, number, name, span_id=number)
    ]
    result = aggregated(events, question_of("span:*", by=["tid"]), groups=GROUPS)
    rows = by_name(result)
    assert set(rows) == {"step *", *(f"layer#{number}" for number in range(40))}
    assert rows["step *"]["count"] == 1237
    assert rows["step *"]["slowest"][0]["name"] == "step 1236"
    assert "AGGREGATE_SATURATED" not in codes(result)


def test_names_past_the_limit_share_one_row():
    events = [
        end for number in range(GROUPS + 37) for end in span(0, 9, f"x{number}", span_id=number)
    ]
    result = aggregated(events, question_of("span:*", slowest=0), groups=GROUPS)
    rest = result["measurements"][0]
    assert (rest["name"], rest["rest"], rest["count"]) == ("(other names)", True, 37)
    assert "gathered 37 instances" in saturation(result)


def test_ranks_gather_their_processes():
    question = question_of("span:work", by=["rank"])
    with aggregator_for(question) as aggregator:
        aggregator.add(batch_of(end for pid in (1, 2, 3, 4) for end in span(0, pid, pid=pid)))
        rows = result_of(aggregator, question, {1: 0, 2: 5, 4: 5})["measurements"]
    assert {row["rank"]: row["latency_ns"]["total"] for row in rows} == {0: 1, 5: 6, None: 3}


def test_the_oldest_open_spans_are_given_up():
    events = [event("begin", number, span_id=number) for number in range(1237)]
    events += [event("end", 5000, span_id=number) for number in (1236, 0)]
    result = aggregated(events, question_of("span:work"), open_span_bytes=20_000)
    assert counts(result) == {"work": (1, 1236, 1)}
    assert "of open spans" in saturation(result)


def test_the_oldest_open_keys_are_given_up():
    events = [put(number, number) for number in range(1237)] + [got(5000, 0), got(5001, 1236)]
    result = aggregated(events, keyed(), open_key_bytes=20_000)
    assert counts(result) == {PAIR: (1, 1236, 1)}
    assert "starts that await their end" in saturation(result)


def test_no_pair_spans_a_loss():
    """The end at 30 and the start at 40 are lost, so 10 to 90 would be a false pair."""
    with aggregator_for(question := keyed()) as aggregator:
        aggregator.add(batch_of([put(1, 5), got(8, 5), put(10, 5), got(90, 5)]))
        aggregator.add(batch_of([put(45, 6), got(95, 6), put(100, 5), got(103, 5)]))
        aggregator.note_loss(20, 50)
        result = result_of(aggregator, question)
    assert counts(result) == {PAIR: (2, 2, 2)}
    assert by_name(result)[PAIR]["latency_ns"]["total"] == 10
    assert "gave up 2 starts in flight while events were dropped" in saturation(result)


def test_no_pair_is_made_of_events_that_could_not_wait():
    """One collector lags. Without its events, each start would take the next one's end."""
    rounds = range(0, 123_700, 100)
    with aggregator_for(question := keyed(), waiting_bytes=20_000) as aggregator:
        aggregator.add(batch_of(one for at in rounds for one in (put(at, 5), got(at + 57, 5))))
        aggregator.add(batch_of(one for at in rounds for one in (got(at + 7, 5), put(at + 50, 5))))
        result = result_of(aggregator, question)
    row = by_name(result)[PAIR]
    assert (row["latency_ns"]["max"], row["count"] + row["unmatched_start"]) == (7, 2 * 1237)
    assert "waited to be put in order" in saturation(result)


def test_an_event_that_comes_too_late_makes_no_negative_or_longer_pair():
    with aggregator_for(question := keyed(match="key")) as aggregator:
        aggregator.add(batch_of([put(100, 5)]))
        aggregator.advance(200)
        aggregator.add(batch_of([put(10, 5), got(20, 5), got(207, 5)]))
        result = result_of(aggregator, question)
    assert counts(result) == {PAIR: (1, 1, 1)}
    assert by_name(result)[PAIR]["latency_ns"]["total"] == 107


def test_a_span_that_outlasts_the_queue_is_paired_without_its_last_values():
    question = question_of(pair=("span:work", "mark:got"), key="attrs.id", by=["attrs.code"])
    with aggregator_for(question, waiting_bytes=20_000) as aggregator:
        aggregator.advance(10**6)
        aggregator.add(batch_of([event("begin", 0, span_id=1, attrs={"id": 0})]))
        aggregator.add(batch_of(got(7 + number, number) for number in range(1237)))
        aggregator.add(batch_of([event("end", 9999, span_id=1, attrs={"code": 200})]))
        result = result_of(aggregator, question)
    (row,) = result["measurements"]
    assert (row["count"], row["values"]) == (1, {"attrs.code": None})
    assert "1 span of --from or --to outlasted" in saturation(result)


@pytest.mark.parametrize(("clean", "is_refused"), [(99, False), (98, True)])
def test_a_key_that_instances_share_is_refused_from_one_in_a_hundred(clean, is_refused):
    events = [put(0, -1), put(1, -1), got(2, -1), got(3, -1)]
    events += [one for at in range(1, clean + 1) for one in (put(9 * at, 5), got(9 * at + 1, 5))]
    if is_refused:
        with pytest.raises(XprobeError) as raised:
            aggregated(events, keyed())
        assert raised.value.code == Code.AMBIGUOUS_PAIRING
    result = aggregated(events, keyed(match="key" if is_refused else None))
    assert f"For 1 of {clean + 1} pairs" in warning(result, "KEYS_REUSED")["message"]
    assert by_name(result)[PAIR]["ambiguous"] == 1


def test_a_key_is_the_same_however_its_json_spells_it():
    plain = batch_of([put(1, 'é😀"/\n')])
    lines = (json_line := batch_of([got(8, "KEY")])).lines
    lines = lines.replace(b'"id":"KEY"', rb'"\u0069d" : "\u00E9\ud83d\ude00\u0022\/\u000a"')
    index = bytearray(json_line.index)
    struct.pack_into("I", index, xp.index_entry.size.offset, len(lines))
    with aggregator_for(question := keyed()) as aggregator:
        aggregator.add(plain)
        aggregator.add(replace(json_line, lines=lines, index=bytes(index)))
        assert counts(result_of(aggregator, question)) == {PAIR: (1, 0, 0)}


class _HeapStatistics(ctypes.Structure):
    _fields_ = [(f"field_{number}", ctypes.c_size_t) for number in range(10)]


def heap_bytes():
    """Returns the memory that malloc has handed out: mallinfo2's `hblkhd` and `uordblks`."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _HeapStatistics
    statistics = mallinfo2()
    return statistics.field_4 + statistics.field_7


@pytest.mark.parametrize("scale", [20, slow(1)], ids=["a twentieth", "real bounds"])
def test_ends_that_never_come_do_not_grow_the_memory(scale):
    """Each begin opens a span and a key. The first tenth of them fills both tables."""
    size, rounds, used = 10_000 // scale, 300, []
    bounds = {
        name: getattr(Bounds(), name) // scale for name in ("open_span_bytes", "open_key_bytes")
    }
    begins = batch_of(
        event("begin", 1, span_id=number, attrs={"id": number}) for number in range(size)
    )
    question = question_of("span:work", pair=("span:work", "mark:got"), key="attrs.id")
    index = bytearray(begins.index)
    pids = memoryview(index).cast("q")[xp.index_entry.pid.offset // 8 :: ENTRY_BYTES // 8]
    with aggregator_for(question, **bounds) as aggregator:
        aggregator.advance(2)
        for pid in range(rounds):
            pids[:] = memoryview(struct.pack("q", pid) * size).cast("q")
            aggregator.add(replace(begins, index=bytes(index)))
            used.append(heap_bytes())
        aggregator.add(batch_of([got(8, size - 1) | {"pid": rounds - 1}]))
        result = result_of(aggregator, question)
    assert used[-1] - used[rounds // 10] < 1 << 20
    assert used[-1] - used[0] < 1.25 * sum(bounds.values())
    assert counts(result) == {
        "work": (0, size * rounds, 0),
        "span:work -> mark:got": (1, size * rounds - 1, 0),
    }
