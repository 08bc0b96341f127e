"""Checks how selectors reach collectors, with collectors that record nothing."""

import os
from contextlib import closing
from types import SimpleNamespace

import pytest

from xprobe.collectors import Collector, Session, registry
from xprobe.collectors.protocol import Offer, Preference
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.recording.options import Options
from xprobe.recording.plan import Plan
from xprobe.recording.processes.family import Family
from xprobe.recording.sessions import Sessions
from xprobe.selectors import Query, parse_selector
from xprobe.target.process.process import Process

OWN, PARENT = Process(os.getpid()), Process(os.getppid())
DECLINED = Notice(code="DECLINED", message="The other collector has it.")


class Idle(Session):
    def __init__(self, request):
        self.request, self.calls = request, []

    def arm(self):
        self.calls.append("arm")

    def start(self):
        self.calls.append("start")

    def drain(self, sink):
        return False


class Offering(Collector):
    """Offers the span names in `preferences`, and declines those in `declines` as it resolves."""

    def __init__(self, preferences, declines=(), not_in=None):
        self.preferences, self.declines, self.not_in = preferences, declines, not_in
        self.sessions = []

    def claims(self, selector):
        return False

    def offer(self, selector, process, options):
        if selector.name.text not in self.preferences or (process and process is self.not_in):
            return None
        return Offer(self.preferences[selector.name.text])

    def resolve(self, request):
        if declined := [one for one in request.selectors if one.name.text in self.declines]:
            request.decline(declined, DECLINED)
        self.sessions.append(Idle(request))
        return self.sessions[-1]

    def launch_variables(self, selectors, environment, options):
        return {selector.name.text.encode(): b"1" for selector in selectors}


@pytest.fixture
def planned(monkeypatch):
    def make(names, running=(OWN,), **collectors):
        entries = [
            SimpleNamespace(name=name, load=lambda collector=collector: lambda: collector)
            for name, collector in collectors.items()
        ]
        monkeypatch.setattr(registry, "entry_points", lambda group: entries)
        query = Query(tuple(parse_selector(f"span:{name}") for name in names))
        return Plan(Options(query=query), running)

    return make


def resolved(plan, *processes):
    return closing(Sessions(plan, Family(processes or [OWN], follows_children=False)))


def names(selectors_by_collector):
    return {
        collector: [selector.name.text for selector in selectors]
        for collector, selectors in selectors_by_collector.items()
    }


def test_the_best_offer_wins_whatever_the_order_of_the_collectors(planned):
    first = Offering({"x": Preference.FALLBACK, "y": Preference.USUAL, "z": Preference.USUAL})
    second = Offering({"x": Preference.USUAL, "y": Preference.BETTER, "z": Preference.USUAL})
    plan = planned("xyz", a=first, b=second)
    assert names(plan.first_choices()) == {"b": ["x", "y"], "a": ["z"]}


def test_a_collector_must_make_an_offer_for_every_process(planned):
    better = Offering({"x": Preference.BETTER}, not_in=PARENT)
    collectors = {"a": better, "b": Offering({"x": Preference.USUAL})}
    assert names(planned("x", [OWN], **collectors).first_choices()) == {"a": ["x"]}
    assert names(planned("x", [OWN, PARENT], **collectors).first_choices()) == {"b": ["x"]}


def test_a_command_gets_the_variables_of_its_first_choices(planned):
    plan = planned("x", [], a=Offering({"x": Preference.USUAL}))
    assert plan.launch_environment({b"HOME": b"/"}) == {b"HOME": b"/", b"x": b"1"}


@pytest.mark.parametrize("processes", [[OWN], [OWN, PARENT]])
def test_what_is_declined_at_once_goes_to_the_next_collector(planned, processes):
    usual = Offering({"x": Preference.USUAL}, declines="x")
    fallback = Offering({"x": Preference.FALLBACK, "y": Preference.USUAL})
    with resolved(planned("xy", processes, a=fallback, b=usual), *processes) as sessions:
        assert names(sessions.selectors) == {"b": ["x"], "a": ["y"], "a.fallback": ["x"]}
        assert sessions.named_texts() == ["span:x", "span:y"]
        assert sessions.warnings() == [DECLINED]


def test_what_is_declined_later_gets_a_session_that_has_caught_up(planned):
    usual = Offering({"x": Preference.USUAL})
    fallback = Offering({"x": Preference.FALLBACK, "y": Preference.USUAL})
    with resolved(planned("xy", a=usual, b=fallback)) as sessions:
        sessions.arm()
        sessions.begin()
        request = usual.sessions[0].request
        request.decline(request.selectors, None)
        sessions.arm_fallbacks()
        assert names(sessions.selectors)["b.fallback"] == ["x"]
        assert sessions.by_name["b.fallback"].calls == ["arm", "start"]


@pytest.mark.parametrize("name", ["x", "unknown"])
def test_a_selector_that_nobody_takes_is_an_error(planned, name):
    with pytest.raises(XprobeError, match=f"records span:{name}") as raised:
        resolved(planned([name], a=Offering({"x": Preference.USUAL}, declines="x")))
    assert raised.value.code == Code.COLLECTOR_UNAVAILABLE
