"""The aggregator and `measure` on a capture give the same figures for the same events."""

import json
from random import Random

import pytest
from feeding import aggregator_for, batch_of, question_of, result_of

from xprobe.analysis.measure.measure import measure
from xprobe.errors import XprobeError

from captures import opened, whole
from support import slow

KEYS = [0, 1, 2, 3, -1, 2**64 - 1, "1", "é\n", "cut…", None, 1.5, True]
COLOURS = ["red", 'r"d', "", 1, 1.5, True, None, [1, "x"], {"a": [7, 8]}]
CONDITIONS = [
    *("attrs.size > 4", "attrs.size <= 2.5", "attrs.size != 3", "attrs.ret >= 0"),
    *("attrs.colour == red", "attrs.colour ~ ^r|1", "attrs.colour != null", "attrs.colour < s"),
]
BY = ["name", "pid", "tid", "device", "attrs.colour", "attrs.ret", "attrs.colour.a[-1]"]
SIDES = ["syscall:read", "syscall:read:exit", "syscall:write", "syscall:write:exit", "mark:tick"]
EXACT = ["count", "unmatched_start", "unmatched_end", "errors", "slowest", "from", "to", "match"]


def random_events(random):
    """Returns spans and marks in time order. Some spans lack an end, or end on another thread."""
    events, times = [], iter(random.sample(range(1, 10**6), 400))

    def attrs(**choices):
        return {name: random.choice(of) for name, of in choices.items() if random.random() < 0.85}

    keys = [*KEYS, *(random.choices(KEYS, k=size) for size in range(5))]
    for span_id in range(150):
        own = attrs(id=keys, colour=COLOURS, size=range(9))
        common = {"pid": random.choice((7, 8)), "tid": random.choice((1, 2))}
        first_ns, last_ns = sorted((next(times), next(times)))
        if (name := random.choice(("read", "write", "tick"))) == "tick":
            mark = {"kind": "mark", "phase": "instant", "name": name, "ts_ns": first_ns}
            events.append(mark | common | {"attrs": own})
            continue
        common |= {"kind": "syscall", "name": name, "span_id": span_id} | attrs(device=(0, 1))
        begin = common | {"phase": "begin", "ts_ns": first_ns, "attrs": own}
        at_end = attrs(ret=(-2, -512, 0, 1, 2), colour=COLOURS)
        end = common | {"phase": "end", "ts_ns": last_ns, "attrs": at_end} | attrs(tid=(1, 2))
        events += random.choices(([begin, end], [begin], [end]), (12, 1, 1))[0]
    return sorted(events, key=lambda event: event["ts_ns"])


def random_question(random):
    flags = {
        "by": random.sample(BY, random.randrange(3)),
        "where": random.sample(CONDITIONS, random.randrange(2)),
        "min_duration": random.choice((None, "20us")),
    }
    if random.random() < 0.3:
        return question_of("syscall:*", **flags)
    return question_of(
        *random.choice(((), ("syscall:read",))),
        pair=random.choices(SIDES, k=2),
        value=["id=attrs.id", "ret=attrs.ret", "size=attrs.size"],
        key=random.choice(("id", "id", "ret")),
        to_key=random.choice((None, None, "size")),
        across_processes=random.random() < 0.3,
        same_thread=random.random() < 0.3,
        match="key",
        **flags,
    )


def figures(make_result):
    """Returns what must agree, by row, or the code of the error."""
    try:
        result = make_result()
    except XprobeError as error:
        return error.code
    rows = {}
    for row in result["measurements"]:
        identity = [row.get(key) for key in ("kind", "name", "pid", "tid", "device", "values")]
        latency = row["latency_ns"]
        rows[json.dumps(identity)] = (
            [row.get(field) for field in EXACT],
            [latency[field] for field in ("min", "max", "total")],
        )
    of_keys = [one["message"] for one in result["warnings"] if one["code"].startswith("KEYS_")]
    return rows, sorted(of_keys)


def aggregate_out_of_order(events, question, random):
    """Feeds the events a stretch of time at once, each in any order, as rings would give them."""
    with aggregator_for(question) as aggregator:
        for at in range(0, len(events), 40):
            stretch = events[at : at + 40]
            aggregator.add(batch_of(random.sample(stretch, len(stretch))))
            aggregator.advance(stretch[-1]["ts_ns"])
        return result_of(aggregator, question)


@pytest.mark.parametrize("seeds", [range(4), slow(range(4, 24))], ids=["few", "many"])
def test_the_figures_are_those_of_measure(seeds):
    compared = 0
    for seed in seeds:
        random = Random(seed)
        events = random_events(random)
        with opened(whole(events)) as capture:
            for _ in range(6):
                question = random_question(random)
                expected = figures(lambda: json.loads(measure(capture, question).document()))  # noqa: B023
                found = figures(lambda: aggregate_out_of_order(events, question, random))  # noqa: B023
                assert found == expected, (seed, question)
                compared += isinstance(found, tuple)
    assert compared > 4 * len(seeds)
