"""A collector that emits a 250 ns span each time it is drained, and an importer for its logs."""

import time

from xprobe.capture.importers import Importer
from xprobe.collectors import Check, Collector, Listing, Session
from xprobe.events import Event


class Metronome(Collector):
    def claims(self, selector):
        return selector.kind == "acme.metronome"

    def resolve(self, request):
        return Beats(request)

    def checks(self, process):
        yield Check(name="metronome", status="available", detail="needs nothing")

    def catalog(self, process, pattern):
        if pattern.matches("beat"):
            yield Listing(selector="acme.metronome:beat", kind="acme.metronome", name="beat")


class Beats(Session):
    def __init__(self, request):
        self.pid = request.process.pid
        self.names = [selector.name for selector in request.selectors]

    def drain(self, sink):
        if any(name.text == "crash" for name in self.names):
            raise ZeroDivisionError("out of step")
        if any(name.matches("beat") for name in self.names):
            common = {"kind": "acme.metronome", "name": "beat", "pid": self.pid, "tid": self.pid}
            now = time.monotonic_ns()
            sink.emit(Event(phase="begin", ts_ns=now, **common))
            sink.emit(Event(phase="end", ts_ns=now + 250, **common))
        return False


class BeatLog(Importer):
    """The line BEATS, then a start and an end on each line."""

    def recognises(self, path):
        with open(path, "rb") as file:
            return file.read(6) == b"BEATS\n"

    def records(self, path):
        with open(path) as file:
            for line in list(file)[1:]:
                for phase, ts_ns in zip(("begin", "end"), map(int, line.split()), strict=True):
                    yield Event(
                        kind="acme.metronome", name="beat", phase=phase, ts_ns=ts_ns, pid=1, tid=1
                    )
