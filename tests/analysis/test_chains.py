"""Chains and groups of root causes, on captures written by hand."""

import json
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xprobe.analysis.explain.chains.following import MOST_LINKS
from xprobe.analysis.explain.explain import explain
from xprobe.analysis.explain.frames import telling_names
from xprobe.analysis.explain.segments import Track
from xprobe.analysis.measure.question import Question
from xprobe.analysis.profiles.stacks import Stack
from xprobe.events import Frame
from xprobe.selectors import Query, parse_selector

from captures import event, mark, opened, span, whole

MS, S = 10**6, 10**9
LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"
CONTEXT = ["syscall:*", "sched:off_cpu", "wait:sample", "python:gil", "python:gc"]
DESCENDANT = {"waker_is_descendant": True}
FUTEX = {"args": [16, 128], "ret": 0}
# The slow instance begins then, and the usual ones before.
T = 20 * S


class Story:
    """Builds a capture in which nine requests take 1 ms on thread 1."""

    def __init__(self):
        self.records, self._stacks, self._ids = [], {}, count(1)
        for at in range(9):
            self.request(S * (at + 1), MS)

    def span(self, start, length, name, kind, tid=1, pid=1, **attrs):
        fields = {"tid": tid, "pid": pid, "span_id": next(self._ids), "attrs": attrs}
        self.records += span(start, length, name, kind=kind, **fields)

    def request(self, start, length, **more):
        self.span(start, length, "work", "span", **more)

    def sample(self, sampler, at, names, tid=1, pid=1, cut_off=False, **attrs):
        if names not in self._stacks:
            self._stacks[names] = len(self._stacks) + 1
            frames = [
                {"name": name, "file": LIBC if name.startswith("libc_") else "/srv/app"}
                for name in names.split()
            ]
            record = {"kind": "stack", "id": self._stacks[names], "cut_off": cut_off}
            self.records.append(record | {"frames": frames})
        attrs |= {"sampler": sampler, "stack": self._stacks[names]}
        self.records.append(
            event("instant", at, sampler, kind="sample", tid=tid, pid=pid, attrs=attrs)
        )

    def wait(self, start, length, call, names, tid=1, pid=1, queued=0, attrs=None, **wakeup):
        self.span(start, length + queued, call, "syscall", tid, pid, **(attrs or {}))
        self.span(start, length + queued, "off_cpu", "sched", tid, pid, asleep=True, **wakeup)
        if queued:
            self.span(start + length, queued, "run_queue", "sched", tid, pid)
        if names:
            self.sample("wait", start + length - 1, names, tid, pid)

    def lock(self, start, length, names, waker, tid=1, address=16, **more):
        attrs = {"args": [address, 128], "ret": 0}
        wakeup = {"woken_by": "thread", "waker": waker, "waker_pid": 1}
        self.wait(start, length, "futex", names, tid, attrs=attrs, **wakeup, **more)

    def sleep(self, start, length, names, tid=1, **more):
        self.wait(start, length, "nanosleep", names, tid, woken_by="timer", **more)

    def work(self, start, length, names, tid=1, pid=1):
        for at in range(start + MS, start + length, 10 * MS):
            self.sample("cpu", at, names, tid, pid)

    def thread(self, tid, name=None, pid=1):
        """Names a thread, and shows that it was recorded throughout."""
        self.records.append({"kind": "thread", "pid": pid, "tid": tid, "name": name})
        for at in (0, 100 * S):
            self.span(at, 1, "getpid", "syscall", tid, pid)

    def run(self, task, start, length, tid=1, runtime="python", waited_in=None, **attrs):
        self.span(start, length, runtime, "task", tid, task=task, **attrs)
        if waited_in:
            self.sample("await", start, waited_in, tid, task=task)

    def explained(self, between=None, **header):
        probes = [{"kind": "sample", "name": "cpu", "frequency_hz": 100}]
        header = {"selectors": ["span:work"], "context": CONTEXT, "probes": probes} | header
        query = Query.between(*between) if between else Query((parse_selector("span:work"),))
        with opened(whole(self.records, **header)) as capture:
            result = json.loads(explain(capture, Question(query=query)).document())
        (measurement,) = result["measurements"]
        self.verdict, self.slowest = measurement["verdict"], measurement["slowest"][0]
        self.texts = [group["text"] for group in self.verdict["groups"]]
        self.codes = {warning["code"] for warning in result["warnings"]}
        assert sum(self.slowest["breakdown_ns"].values()) == self.slowest["latency_ns"]
        return [(link["tid"], link["part"], *link["stack"]) for link in self.slowest["chain"]]


@pytest.fixture
def story():
    return Story()


def test_a_lock_leads_to_its_holder(story):
    story.request(T, 101 * MS)
    story.lock(T, 100 * MS, "libc_lock get handle", waker=2)
    story.thread(2, "flusher")
    story.sleep(T - 30 * MS, 129 * MS, "libc_usleep flush main", tid=2)
    story.sample("wake", T + 100 * MS + 300, "libc_unlock flush main", tid=2)
    story.records.append({"kind": "process", "pid": 1, "rank": 3})
    story.explained(clock_pairs=[{"monotonic_ns": S, "realtime_ns": 86_400 * S + 1500}])
    first, root = story.slowest["chain"]
    assert (first["part"], first["ns"], first["stack"][1]) == ("lock", 100 * MS, "get")
    assert (root["tid"], root["thread"], root["rank"]) == (2, "flusher", 3)
    assert (root["part"], root["ns"], root["woken_by"]) == ("sleep", 99 * MS, "timer")
    assert root["wake_stack"][0] == "libc_unlock"
    (group,) = story.verdict["groups"]
    assert (group["count"], group["excess_ns"], group["part"]) == (1, 100 * MS, "sleep")
    assert group["stack"] == ["libc_usleep", "flush", "main"]
    assert group["text"] == 'waiting in get ← handle for thread "flusher", asleep in flush ← main'
    assert (
        story.slowest["time"] == group["slowest"][0]["time"] == "1970-01-02T00:00:19.000001+00:00"
    )
    assert story.verdict["next_command"] is None


@pytest.mark.parametrize("hops", [3, MOST_LINKS - 1, MOST_LINKS, 30])
def test_a_chain_goes_on_up_to_its_limit(story, hops):
    story.request(T, 51 * MS)
    for tid in range(1, hops + 1):
        story.lock(T, 50 * MS - tid, f"stage_{tid}", waker=tid + 1, tid=tid, address=16 * tid)
    story.thread(hops + 1)
    story.work(T, 50 * MS, "crunch", tid=hops + 1)
    chain = story.explained()
    if hops < MOST_LINKS:
        assert (len(chain), chain[-1]) == (hops + 1, (hops + 1, "on_cpu", "crunch"))
    else:
        assert chain[-1][1] == "unknown"
        assert story.texts[0].endswith(f"(the chain is longer than {MOST_LINKS} links)")


def test_other_waiters_for_the_same_lock_are_passed_over(story):
    story.request(T, 51 * MS)
    for tid in range(1, 100):
        story.lock(T, 50 * MS - tid, "get", waker=tid + 1, tid=tid)
    story.sleep(T, 49 * MS, "flush", tid=100)
    assert story.explained() == [(1, "lock", "get"), (100, "sleep", "flush")]


def test_the_root_is_what_grew_and_not_what_is_longest():
    story = Story()
    story.records.clear()
    for at in range(11):
        start, extra = S * (at + 1), 30 * MS * (at == 4)
        story.request(start, 51 * MS + extra)
        story.lock(start, 50 * MS + extra, "ask", waker=2)
        story.sleep(start, 50 * MS, "usual", tid=2)
        if extra:
            story.sleep(start + 50 * MS, extra, "retry", tid=2)
    assert story.explained()[-1] == (2, "sleep", "retry")


def test_a_stack_ends_where_the_samples_part_ways(story):
    story.thread(1)
    story.request(T, 90 * MS)
    for at, leaf in enumerate(("add", "mix", "shift")):
        story.work(T + 30 * MS * at, 30 * MS, f"{leaf} checksum handle")
    assert story.explained() == [(1, "on_cpu", "checksum", "handle")]


@pytest.mark.parametrize(
    ("wakeup", "call", "text", "flags"),
    [
        ({"woken_by": "timer"}, "poll", "waiting in ask until poll timed out", None),
        ({"woken_by": "device"}, "fsync", "in I/O in ask (fsync)", None),
        ({"woken_by": "network"}, "recvfrom", "waiting in ask for a remote peer (recvfrom)", None),
        (
            {"woken_by": "thread", "waker_pid": 77, "waker_name": "db"},
            "read",
            "waiting in ask for process 77 (db), which was not recorded: add --pid 77",
            "--pid 77 --pid 1",
        ),
        (
            {"woken_by": "thread", "waker_pid": 77, "waker_name": "gzip"} | DESCENDANT,
            "wait4",
            "waiting in ask for process 77 (gzip), which was not recorded: add --children",
            "--children --pid 1",
        ),
        # A capture of release 0.1.0 names whichever thread an interrupt came upon.
        ({"waker": 2}, "recvfrom", "in I/O in ask (recvfrom)", None),
    ],
)
def test_a_chain_stops_where_no_recorded_thread_woke_it(story, wakeup, call, text, flags):
    story.request(T, 51 * MS)
    story.wait(T, 50 * MS, call, "ask", **wakeup)
    story.thread(2)
    story.work(T, 50 * MS, "bystander", tid=2)
    assert len(story.explained()) == 1
    assert story.texts == [text]
    command = story.verdict["next_command"]
    assert command == (flags and f"xprobe explain -e span:work {flags} --duration 10s")


@pytest.mark.parametrize("between", [None, "sendto", "another place"])
def test_a_wait_that_is_tried_again_leads_to_its_last_waker(story, between):
    story.thread(1)
    story.request(T, 101 * MS)
    for at in range(T, T + 90 * MS, 10 * MS):
        story.wait(at, 9_900_000, "poll", "ask", woken_by="timer")
    if between == "sendto":
        story.span(T + 89_950_000, 20_000, "sendto", "syscall")
    place = "ask_another" if between == "another place" else "ask"
    story.wait(T + 90 * MS, 5 * MS, "poll", place, woken_by="thread", waker=2, waker_pid=1)
    story.sleep(T, 94 * MS, "flush", tid=2)
    assert story.explained() == [(1, "io", "ask"), *([] if between else [(2, "sleep", "flush")])]


def test_a_released_capture_has_chains_through_futexes_with_spans_for_stacks(story):
    story.request(T, 51 * MS)
    story.wait(T, 50 * MS, "futex", None, attrs=FUTEX, waker=2)
    story.wait(T, 49 * MS, "nanosleep", None, tid=2, waker=1)
    story.span(T - MS, 52 * MS, "flush", "function", tid=2)
    assert story.explained(context=CONTEXT[:2]) == [(1, "lock"), (2, "sleep", "flush")]


def test_a_thread_that_was_not_seen_is_not_said_to_work(story):
    story.request(T, 51 * MS)
    story.lock(T, 50 * MS, "get", waker=2)
    story.span(T + 50 * MS - 9, 99, "futex", "syscall", tid=2, args=[16, 129])
    assert story.explained()[-1] == (2, "unknown")
    assert story.texts[0].endswith("cause unknown (before its thread was first seen)")


def test_time_before_a_threads_birth_is_its_creators(story):
    story.request(T, 51 * MS)
    story.lock(T, 50 * MS, "ask", waker=3)
    story.sleep(T, 45 * MS, "dispatch", tid=2)
    story.span(T + 45 * MS, 99, "off_cpu", "sched", 3, asleep=True, woken_by="thread", waker=2)
    story.span(T + 45 * MS, 99, "run_queue", "sched", 3)
    assert story.explained() == [(1, "lock", "ask"), (2, "sleep", "dispatch")]


def test_a_servers_other_clients_are_not_waited_for(story):
    story.request(T, 51 * MS)
    story.wait(T, 50 * MS, "read", "ask", woken_by="thread", waker=5, waker_pid=5)
    other = {"woken_by": "thread", "waker": 6, "waker_pid": 6}
    story.wait(T, 40 * MS, "epoll_wait", "serve", tid=5, pid=5, **other)
    story.wait(T + 40 * MS, 9 * MS, "epoll_wait", "serve", tid=5, pid=5, woken_by="timer")
    story.sleep(T, 40 * MS, "other_client", tid=6, pid=6)
    assert story.explained()[-1] == (5, "io", "serve")


def test_a_cut_stack_says_so(story):
    story.request(T, 51 * MS)
    story.sleep(T, 50 * MS, None)
    story.sample("wait", T + MS, "inner", cut_off=True)
    assert story.explained() == [(1, "sleep", "inner", "[unknown]")]
    assert story.texts == ["asleep in inner ← unknown (the stack is cut)"]


@pytest.mark.parametrize("working", [2, 3, None], ids=["waker", "first holder", "neither"])
def test_the_gil_leads_to_the_thread_that_held_it_then(story, working):
    story.request(T, 51 * MS)
    story.span(T, 50 * MS, "gil", "gil", holder=3)
    story.lock(T, 50 * MS, "handle", waker=2)
    for tid in (2, 3):
        story.thread(tid)
        (story.work if tid == working else story.sleep)(T, 50 * MS, "render", tid=tid)
    holder = [(working, "on_cpu", "render")] if working else []
    assert story.explained() == [(1, "gil", "handle"), *holder]


def test_a_pair_across_threads_gets_a_chain(story):
    story.records += [mark("put", T), mark("got", T + 51 * MS, tid=2)]
    story.lock(T, 50 * MS, "take", waker=3, tid=2)
    story.sleep(T, 49 * MS, "relay", tid=3)
    chain = story.explained(between=("mark:put", "mark:got"))
    assert chain == [(2, "lock", "take"), (3, "sleep", "relay")]


def test_groups_are_by_root_with_the_most_time_first(story):
    for at, (place, ms) in enumerate([("flush", 30), ("compact", 50), ("flush", 40)]):
        story.request(T + at * S, (ms + 1) * MS, values={"id": at})
        story.lock(T + at * S, ms * MS, "get", waker=2 + at)
        story.sleep(T + at * S, ms * MS - 9, place, tid=2 + at)
    story.explained(values={"id": "arg0"})
    flush, compact = groups = story.verdict["groups"]
    assert [(each["count"], each["excess_ns"]) for each in groups] == [(2, 70 * MS), (1, 50 * MS)]
    assert (flush["stack"], compact["stack"]) == (["flush"], ["compact"])
    assert [each["values"] for each in flush["slowest"]] == [{"id": 2}, {"id": 0}]


def test_a_busy_host_stretches_the_root_and_does_not_replace_it(story):
    story.thread(1)
    story.thread(2)
    story.request(T, 121 * MS)
    story.lock(T, 120 * MS, "get", waker=2)
    for at in range(T, T + 120 * MS, 20 * MS):
        story.work(at, 2 * MS, "crunch", tid=2)
        story.span(at + 2 * MS, 18 * MS, "run_queue", "sched", tid=2)
    story.request(T + S, 31 * MS)
    story.sleep(T + S, 10 * MS, "nap", queued=20 * MS)
    story.request(T + 2 * S, 21 * MS)
    story.span(T + 2 * S, 20 * MS, "run_queue", "sched", after="hog", after_pid=99)
    story.request(T + 3 * S, 41 * MS)
    story.lock(T + 3 * S, 40 * MS, "get", waker=2)
    story.sleep(T + 3 * S, 10 * MS, "flush", tid=2, queued=29 * MS)
    story.explained()
    assert story.texts == [
        "waiting in get for thread 2, working on a CPU in crunch",
        "waiting in get for thread 2, asleep in flush",
        "asleep in nap",
        "waiting for a CPU behind hog (pid 99)",
    ]


def test_the_first_of_many_rivals_is_named(story):
    story.request(T, 21 * MS)
    for at, ms in enumerate((7, 6, 6)):
        story.span(T + 7 * MS * at, ms * MS, "run_queue", "sched", after="hog", after_pid=90 + at)
    story.explained()
    assert story.texts == ["waiting for a CPU behind hog (pid 90) and others"]
    assert story.slowest["details"][0]["what"].endswith("behind hog (pid 90) and others")


def test_xprobe_owns_up_to_taking_the_cpu(story):
    story.request(T, 21 * MS)
    story.span(T, 20 * MS, "run_queue", "sched", after="perf", after_pid=99)
    story.explained(probes=[{"kind": "sample", "name": "cpu", "sampler_pid": 99}])
    assert story.texts == ["waiting for a CPU behind xprobe's own perf (pid 99)"]


def test_throttling_names_the_quota_and_the_work(story):
    story.thread(1)
    story.request(T, 211 * MS)
    story.work(T, 10 * MS, "checksum handle")
    story.span(T + 10 * MS, 190 * MS, "run_queue", "sched", throttled_ns=185 * MS, after="idle")
    quota = {"cgroup": "/shop", "quota_ns": 10 * MS, "period_ns": 100 * MS}
    story.records.append({"kind": "process", "pid": 1, "cpu_quota": quota})
    assert story.explained() == [(1, "throttled", "checksum", "handle")]
    parts = story.slowest["breakdown_ns"]
    assert (parts["throttled"], parts["run_queue"]) == (185 * MS, 5 * MS)
    assert story.texts == [
        "throttled by the CPU quota of /shop (10.0 ms in each 100 ms), in checksum ← handle"
    ]


def suspended(story, length, **resumed):
    """Adds a request in task 7, which is suspended for `length`."""
    story.thread(1)
    story.request(T, length + MS, **{"async": True})
    story.run(7, T - 9, 9 + MS // 2)
    story.run(7, T + MS // 2 + length, MS, waited_in="query item", **resumed)


def test_a_task_that_awaits_is_not_blamed_for_its_threads_work(story):
    suspended(story, 200 * MS, ready_ns=T + 195 * MS, woken_by="timer")
    story.run(8, T + MS, 199 * MS)
    story.work(T + MS, 199 * MS, "other")
    assert story.explained() == [(1, "awaiting", "query", "item")]
    parts = {part: ns for part, ns in story.slowest["breakdown_ns"].items() if ns}
    assert parts == {"on_cpu": MS, "awaiting": 194_500_000, "loop_blocked": 5_500_000}
    assert story.texts == ["awaiting query ← item (a timer)"]
    assert "SHARED_THREAD" not in story.codes


def test_a_blocked_loop_leads_to_the_task_that_kept_it(story):
    suspended(story, 80 * MS, ready_ns=T + 2 * MS, woken_by="timer")
    story.run(8, T + MS, 79 * MS, label="login")
    story.work(T + MS, 79 * MS, "hash_password login")
    story.explained()
    assert [link["task"] for link in story.slowest["chain"]] == ["task 7", "task 8 (login)"]
    assert story.slowest["cause"] == "loop_blocked"
    assert story.texts == ["event loop blocked by login → hash_password, working on a CPU"]


@pytest.mark.parametrize("is_told", [True, False])
def test_a_task_leads_to_the_thread_that_it_awaits(story, is_told):
    told = {"ready_ns": T + 60 * MS, "woken_by": "thread", "waker": 2}
    suspended(story, 60 * MS, **(told if is_told else {}))
    story.wait(T + MS, 59 * MS, "epoll_wait", "run", woken_by="thread", waker=2, waker_pid=1)
    story.thread(2, "model")
    story.work(T, 60 * MS, "run_batch", tid=2)
    assert story.explained() == [(1, "awaiting", "query", "item"), (2, "on_cpu", "run_batch")]


@pytest.mark.parametrize("has_other_tasks", [False, True])
def test_a_coroutine_whose_task_was_not_followed_has_no_root(story, has_other_tasks):
    story.thread(1)
    if has_other_tasks:
        story.run(8, T, MS, tid=2)
    story.request(T, 80 * MS, **{"async": True})
    story.work(T, 80 * MS, "other")
    assert story.explained() == [(1, "unknown")]
    assert "SHARED_THREAD" in story.codes


@pytest.mark.parametrize("is_followed", [True, False])
def test_a_goroutine_is_followed_or_unknown(story, is_followed):
    story.records.append({"kind": "process", "pid": 1, "runtime": "go"})
    story.thread(1)
    story.request(T, 101 * MS)
    story.work(T, 100 * MS, "main.other")
    if not is_followed:
        assert story.explained() == [(1, "unknown")]
        assert story.slowest["breakdown_ns"]["unknown"] == 101 * MS
        return
    for at in range(9):
        story.run(10 + at, S * (at + 1), MS, runtime="go")
    story.run(7, T, 9, runtime="go")
    woken = {"reason": "sync.Mutex.Lock", "woken_by": "task", "waker_task": 8}
    story.run(7, T + 100 * MS, MS, 1, "go", "main.handle", ready_ns=T + 100 * MS, **woken)
    woken = {"reason": "sleep", "woken_by": "timer", "ready_ns": T + 99 * MS}
    story.run(8, T + 99 * MS, MS, 4, "go", "time.Sleep main.refresh", **woken)
    chain = story.explained()
    assert chain == [(1, "lock", "main.handle"), (4, "sleep", "time.Sleep", "main.refresh")]
    assert story.texts == ["waiting in main.handle for goroutine 8, asleep in main.refresh"]


@pytest.mark.parametrize(("go_pid", "part"), [(None, "unknown"), (2, "sleep")])
def test_a_go_probe_makes_unknown_only_what_may_be_go(story, go_pid, part):
    if go_pid:
        story.records.append({"kind": "process", "pid": go_pid, "runtime": "go"})
    story.request(T, 51 * MS)
    story.sleep(T, 50 * MS, "nap")
    probe = {"kind": "function", "name": "main.f", "reason": "it is in a Go program"}
    assert story.explained(probes=[probe])[-1][1] == part


def python(name, file):
    return Frame(name=name, kind="python", file=file)


@pytest.mark.parametrize(
    ("frames", "names"),
    [
        (
            [
                Frame(name="sem_wait", file=LIBC),
                python("Condition.wait", "/usr/lib/python3.11/threading.py"),
                python("load.<locals>.<genexpr>", "/srv/app.py"),
                python("load", "/srv/app.py"),
                python("Flask.dispatch", "/v/lib/python3.11/site-packages/flask/app.py"),
            ],
            ("load",),
        ),
        (
            [
                python("Queue.get", "/usr/lib/python3.11/queue.py"),
                python("Worker.run", "/v/lib/python3.11/site-packages/shop/worker.py"),
                python("<module>", "/v/bin/shop"),
            ],
            ("Worker.run",),
        ),
        (
            [
                python("cached.<locals>.wrapper", "/v/site-packages/models/tools.py"),
                python("Module._call_impl", "/v/site-packages/torch/nn/modules/module.py"),
                python("Block.forward", "/v/site-packages/models/block.py"),
            ],
            ("Block.forward",),
        ),
        (
            [Frame(name=name) for name in ("sync.(*Mutex).Lock", "a.org/db.Get", "runtime.goexit")],
            ("a.org/db.Get",),
        ),
        ([Frame(name="std::mutex::lock"), Frame(name="get.cold")], ("get.cold",)),
        ([Frame(name="read", file=LIBC), Frame(name="dd+0x59", unnamed=True)], ("read",)),
    ],
)
def test_the_programs_own_functions_are_named(frames, names):
    assert telling_names(Stack(frames, False, False)) == names


@given(st.sets(st.integers(0, 40), max_size=12), st.integers(-3, 40), st.integers(1, 45))
def test_spread_instants_cover_a_track_evenly(edges, start, length):
    ordered = sorted(edges)
    track = Track([(*pair, None) for pair in zip(ordered[::2], ordered[1::2], strict=False)])
    covered = [now for now in range(start, start + length) if track.at(now)]
    assert track.spread(start, start + length, max(len(covered), 1)) == covered


@pytest.mark.parametrize(
    ("more", "remedy"),
    [({}, "--children, and --pid with the pid of their parent"), (DESCENDANT, "--children")],
)
def test_waits_for_a_different_process_each_time_name_one_of_them(story, more, remedy):
    for pid in (71, 72, 73):
        length = (150 - pid) * MS
        story.request(T + pid * S, length + MS)
        waker = {"woken_by": "thread", "waker_pid": pid, "waker_name": "cgi"}
        story.wait(T + pid * S, length, "read", "libc_read ask", **waker, **more)
    story.explained()
    assert story.texts == [
        "waiting in ask for another process each time, such as process 71 (cgi), and none was "
        f"recorded: add {remedy}"
    ]
    assert story.verdict["groups"][0]["chain"][-1]["waker_pid"] == 71


@pytest.mark.parametrize(("workers", "who"), [((5, 5), "5"), ((5, 6), "5 or another")])
def test_one_worker_of_a_pool_does_not_stand_for_all(story, workers, who):
    for at, pid, length in zip((T, T + S), workers, (60 * MS, 50 * MS), strict=True):
        story.request(at, length + MS)
        story.wait(at, length, "read", "ask", woken_by="thread", waker=pid, waker_pid=pid)
        story.sleep(at, length - MS, "fetch", tid=pid, pid=pid)
    story.explained()
    assert story.texts == [f"waiting in ask for process {who}, asleep in fetch"]


@pytest.mark.parametrize(("rare_ms", "blamed"), [(10, "query each_row"), (90, "query once")])
def test_a_frequent_wait_counts_for_those_that_were_not_sampled(story, rare_ms, blamed):
    """Of twenty waits of 2 ms, one is sampled. By chance, its weight is more than all of them."""
    story.request(T, (41 + rare_ms) * MS)
    for index in range(20):
        story.sleep(T + 2 * MS * index, 2 * MS, None)
    story.sample("wait", T + 2 * MS - 1, "query each_row", weight_ns=128 * MS)
    story.sleep(T + 40 * MS, rare_ms * MS, "query once")
    assert story.explained() == [(1, "sleep", *blamed.split())]
