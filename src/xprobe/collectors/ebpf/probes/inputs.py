"""Sets up native/bpf/inputs.c, which says who wrote what a task reads from a pipe or a socket.

Its events are context for the runs of tasks, so they have no selector of their own.
"""

from collections.abc import Sequence

from xprobe.collectors.bpf.btf import file_layout, offsets_of
from xprobe.collectors.bpf.layout import XP, xp
from xprobe.collectors.ebpf.probes.points import PayloadField, ProbePoint
from xprobe.events import Probe
from xprobe.kinds import PYTHON_KINDS
from xprobe.selectors import Selector

# These are the I/O calls: those after which a runtime may resume a task.
IO_SYSCALLS = {
    XP.IO_READ: "read readv recvfrom recvmsg recvmmsg",
    XP.IO_WRITE: "write writev sendto sendmsg sendmmsg sendfile",
    XP.IO_EPOLL: "epoll_wait epoll_pwait epoll_pwait2",
    XP.IO_OTHER: "accept accept4 connect getsockopt splice poll ppoll select pselect6 wait4 waitid",
}
# These are the attributes of an event, each with the bit that says that it is unknown.
_ATTRS = {
    "writer": 0,
    "writer_pid": 0,
    "written_ns": 0,
    "tried_ns": XP.INPUT_NO_TRY,
    "previous_ns": 0,
    "next_ns": XP.INPUT_NO_NEXT,
}


def input_definitions(named: Sequence[Selector], follows_goroutines: bool) -> dict[str, int]:
    """Returns the definitions for inputs.c, or nothing without tasks or without BTF.

    An event loop reads for its tasks, and only its next call shows which of them that read was for.
    So with Python's tasks, each record is held until that call.
    """
    in_python = any(selector.kind in PYTHON_KINDS and selector.kind != "gc" for selector in named)
    if not (in_python or follows_goroutines):
        return {}
    layout = input_layout()
    return layout | {"HOLDS_INPUTS": 1} if layout and in_python else layout


def input_layout() -> dict[str, int]:
    """Returns the offsets that inputs.c needs, or nothing if the kernel's BTF lacks any."""
    members = {
        "FILE_FLAGS": "file.f_flags",
        "SOCKET_TYPE": "socket.type",
        "SOCK_NAMESPACE": "sock_common.skc_net",
        "SOCK_OWN_ADDRESS6": "sock_common.skc_v6_rcv_saddr",
        "UNIX_PEER": "unix_sock.peer",
    }
    found, files = offsets_of(members), file_layout()
    return found | files if found and files else {}


def input_point() -> ProbePoint:
    """Returns the point by which the drain prints the records."""
    attrs: dict[str, object] = {}
    for name, null_if in _ATTRS.items():
        attrs[name] = PayloadField.of(getattr(xp.input, name), XP.HOLE_UNSIGNED, null_if)
    return ProbePoint(Probe(kind="task", name="input"), [], XP.SLOT_INPUT, attrs)
