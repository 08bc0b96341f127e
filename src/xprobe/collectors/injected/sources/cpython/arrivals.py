"""Has eBPF note when each http:request arrived, with native/bpf/requests/tickets.c.

Without eBPF, the agent falls back on TCP's own clock, which counts only the kernel's ticks.
"""

import os
from contextlib import ExitStack
from typing import Any, ClassVar

from xprobe.agent.layout import XP
from xprobe.collectors.injected.sources.base import CountNotice
from xprobe.errors import XprobeError
from xprobe.notices import NoticeCode

SOURCES = ("arch.h", "descriptors.c", "requests/arrivals.c", "requests/tickets.c")
# Requests that were waiting as the recording began, and some that are pipelined, have no arrival.
_USUAL_SHARE = 0.02


class _Tickets:
    """Owns the programs, which serve all the processes of a recording."""

    def __init__(self) -> None:
        from xprobe.collectors.bpf import bpf, callbacks
        from xprobe.collectors.bpf.arrivals import arrival_hooks, connection_layout
        from xprobe.collectors.bpf.bcc_loader import compile_alone, load_bcc

        bpf.require_bpf()
        with ExitStack() as own:
            module = compile_alone(SOURCES, connection_layout() | {"TICKET_MARK": XP.TICKET_MARK})
            lib = load_bcc().lib
            own.callback(lib.bpf_module_destroy, module.module)
            for tracepoint, name in (arrival_hooks() | {"sys_enter": "on_ticket"}).items():
                linked = callbacks.link(name, lambda function: module.dump_func(function.encode()))
                program = bpf.load_program(
                    name, linked, bpf.ProgramType(bpf.PROGRAM_RAW_TRACEPOINT)
                )
                own.callback(os.close, program)
                own.callback(os.close, bpf.attach_raw_tracepoint(program, tracepoint))
            self.map_fd: int = lib.bpf_table_fd(module.module, b"tickets")
            self.close = own.pop_all().close


class Arrivals:
    """Gives one session the use of the programs, which are loaded while any session has that."""

    _tickets: ClassVar[_Tickets | None] = None
    _users: ClassVar[set["Arrivals"]] = set()

    def __init__(self) -> None:
        self._why_missing = "For a Unix socket, that takes Linux 6.3 or later."

    def open(self) -> None:
        try:
            Arrivals._tickets = Arrivals._tickets or _Tickets()
        except XprobeError as error:
            self._why_missing = f"That takes eBPF. {error.message}"
        else:
            Arrivals._users.add(self)

    def close(self) -> None:
        Arrivals._users.discard(self)
        if Arrivals._tickets and not Arrivals._users:
            Arrivals._tickets.close()
            Arrivals._tickets = None

    def ring_options(self) -> dict[str, int]:
        tickets = Arrivals._tickets if self in Arrivals._users else None
        return {"tickets_fd": tickets.map_fd} if tickets else {}

    def counts(self, totals: Any) -> dict[str, int]:
        """Returns how many of one process's requests lack their arrival, if that is unusual."""
        is_unusual = totals.unknown_arrivals > max(_USUAL_SHARE * totals.requests, 1)
        return {"unknown_arrivals": totals.unknown_arrivals} if is_unusual else {}

    def count_notices(self) -> dict[str, CountNotice]:
        text = (
            "The arrival of {} was not seen. Their wait before the handler is too short by up to "
            "two ticks of the kernel's clock, and on a Unix socket it is missing. "
        )
        notice = CountNotice(NoticeCode.ARRIVAL_UNKNOWN, "request", text + self._why_missing)
        return {"unknown_arrivals": notice}
