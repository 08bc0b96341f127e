"""Resolves `net:request`, which native/bpf/requests/requests.c records."""

from collections.abc import Iterator, Mapping, Sequence

from xprobe.collectors.bpf.arrivals import connection_layout
from xprobe.collectors.bpf.layout import XP, xp
from xprobe.collectors.ebpf.probes.points import PayloadField, ProbePoint
from xprobe.events import Notice, Probe, Summary
from xprobe.kinds import OVERLAPPING_REQUESTS
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.text import counted

REQUEST_PARTS = [f"requests/{name}.c" for name in ("arrivals", "protocols", "calls", "spans")]
CONNECTION_SYSCALLS = {
    XP.DOES_READ: "read",
    XP.DOES_RECVFROM: "recvfrom",
    XP.DOES_READV: "readv",
    XP.DOES_RECVMSG: "recvmsg",
    XP.DOES_WRITE: "write sendto",
    XP.DOES_WRITEV: "writev",
    XP.DOES_SENDMSG: "sendmsg",
    XP.DOES_SENDFILE: "sendfile",
    XP.DOES_SHUTDOWN: "shutdown",
    XP.DOES_CLOSE: "close",
    XP.DOES_ACCEPT: "accept accept4",
}
_USUAL_SHARE = 0.02
# A request may wait on a thread that is still busy with another, so they do not nest.
_END: dict[str, object] = {"async": True}
_BEGIN = _END | {
    "waited_ns": PayloadField.of(xp.request_record.waited_ns, XP.HOLE_UNSIGNED, XP.NO_ARRIVAL),
    "peer": PayloadField.of(xp.request_record.peer, XP.HOLE_PEER),
}


def request_points(selectors: Sequence[Selector]) -> list[ProbePoint]:
    """Returns a point for single requests, and one for those that cannot be told apart."""
    if not selectors:
        return []
    connection_layout()
    slots = {"request": XP.SLOT_REQUEST, OVERLAPPING_REQUESTS: XP.SLOT_OVERLAPPING}
    return [
        ProbePoint(
            Probe(kind="net", name=name), [*selectors], slot, _BEGIN, _END, base_names={"request"}
        )
        for name, slot in slots.items()
    ]


def unknown_arrivals(count: int, summaries: Mapping[ProbePoint, Summary]) -> Iterator[Notice]:
    """Warns if more requests lack their time of arrival than the start of a recording explains."""
    total = sum(summary.begun for point, summary in summaries.items() if point.probe.kind == "net")
    if count > max(_USUAL_SHARE * total, 1):
        message = (
            f"The arrival of {counted(count, 'request')} was not seen, so their time starts when "
            "the server read them. For a Unix socket, that takes Linux 6.3 or later."
        )
        yield Notice(code=NoticeCode.ARRIVAL_UNKNOWN, message=message, selector="net:request")


def unclear_requests(count: int) -> Iterator[Notice]:
    if count:
        message = (
            f"The latency of {counted(count, 'request')} may be wrong. The client paused between "
            "two parts of it, or the server wrote again after a second of silence. net:request "
            "cannot tell those from messages that are no request or reply. To be sure, select the "
            "server's own handler."
        )
        yield Notice(code=NoticeCode.REQUESTS_UNCLEAR, message=message, selector="net:request")
