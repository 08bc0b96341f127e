"""The eBPF programs compile for both architectures, which needs no root, and their maps work."""

import pytest

from xprobe.collectors.bpf.arrivals import connection_layout
from xprobe.collectors.bpf.bcc_loader import compile_programs, load_bcc
from xprobe.collectors.bpf.btf import (
    exit_layout,
    file_layout,
    hold_layout,
    inheritance_layout,
)
from xprobe.collectors.bpf.layout import xp
from xprobe.collectors.bpf.maps import Map
from xprobe.collectors.ebpf.kernel.scheduler import SCHED_PARTS, sched_layout
from xprobe.collectors.ebpf.probes.inputs import input_layout
from xprobe.collectors.ebpf.probes.requests import REQUEST_PARTS
from xprobe.collectors.stacks.python_copies import python_definitions
from xprobe.errors import XprobeError

SOURCES = ["values.c", "descriptors.c"]
SOURCES += [f"goroutines/{name}.c" for name in ("state", "stacks", "goroutines")]
SOURCES += ["uprobes.c", "files.c", "syscalls.c", "tracepoints.c"]
SOURCES += ["gil.c", "python_frames.c", "waits.c", "family.c", *SCHED_PARTS, "sched.c"]
NEEDING_BTF = ["inputs.c", "hold.c", *REQUEST_PARTS, "requests/requests.c", "requests/tickets.c"]
SIZES = dict.fromkeys(("SLOTS", "SITES", "OPERANDS", "ROLES", "HISTOGRAMS", "POSSIBLE_CPUS"), 2)
NESTED = dict.fromkeys(("TASK_THREAD_PID", "PID_LEVEL", "PID_NUMBERS", "UPID_SIZE"), 8)
WITH_BTF = NESTED | file_layout() | exit_layout() | inheritance_layout() | hold_layout()
WITH_BTF |= {"COUNTS_HITS": 1, "VALUES": 8, "VALUE_BUFFERS": 2, "STEPS": 2}
WITH_BTF |= input_layout() | connection_layout() | {"HOLDS_INPUTS": 1, "TICKET_MARK": 1}
WITH_BTF |= sched_layout() | python_definitions() | {"WAIT_RING_BYTES": 1 << 20}


def compiler_errors(sources, definitions, machine):
    """Returns the compiler's error, or an empty string if the sources compile."""
    try:
        compile_programs(sources, SIZES | definitions | {"RING_BYTES": 1 << 16}, machine).close()
    except XprobeError as error:
        # Once it has compiled, bcc goes on to create the maps, which takes privileges.
        return "" if "eBPF map" in error.message else error.message
    return ""


@pytest.fixture(autouse=True)
def needs_bcc(lacking):
    try:
        load_bcc()
    except XprobeError as error:
        lacking(error.message)


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("definitions", [{}, WITH_BTF], ids=["plain", "with BTF and values"])
def test_programs_compile(machine, definitions):
    sources = [*SOURCES, *NEEDING_BTF] if "MAPPING_FILE" in definitions else SOURCES
    assert compiler_errors(sources, definitions, machine) == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout", [("TASK_THROTTLED",), ("QUEUE_THROTTLED_NS", "TASK_PREEMPT_COUNT")], ids="+".join
)
def test_scheduling_compiles_for_other_kernels(layout):
    definitions = {name: value for name, value in WITH_BTF.items() if name != "TASK_THROTTLED"}
    assert compiler_errors(SOURCES, definitions | dict.fromkeys(layout, 8), "aarch64") == ""


def test_a_compile_error_is_reported():
    assert "supports x86-64 and arm64" in compiler_errors([], {}, "vax")


@pytest.mark.privileged
def test_a_map_reports_missing_and_existing_keys():
    """libbpf reports errors differently before and after 1.0."""
    module = compile_programs([], SIZES | {"RING_BYTES": 1 << 16})
    tracees, found = Map(load_bcc().lib.bpf_table_fd(module.module, b"tracees")), xp.tracee()
    assert (tracees.read(7, found), tracees.delete(7)) == (False, False)
    tracees.write(7, xp.tracee(pid=1237), must_be_new=True)
    with pytest.raises(FileExistsError):
        tracees.write(7, xp.tracee(pid=1), must_be_new=True)
    assert (tracees.read(7, found), found.pid, tracees.delete(7)) == (True, 1237, True)
    module.close()
