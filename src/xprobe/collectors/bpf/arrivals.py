"""Sets up native/bpf/requests/arrivals.c, which notes when requests reach their sockets."""

from xprobe.collectors.bpf.btf import file_layout, has_tracepoint, offsets_of
from xprobe.errors import Code, XprobeError

_MEMBERS = {
    "INODE_NUMBER": "inode.i_ino",
    "PACKET_CONTROL": "sk_buff.cb",
    "QUEUE_LENGTH": "sk_buff_head.qlen",
    "SOCK_BACKLOG": "sock.sk_max_ack_backlog",
    "SOCK_QUEUE": "sock.sk_receive_queue",
    "SOCK_TYPE": "sock.sk_type",
    "TCP_BYTES_RECEIVED": "tcp_sock.bytes_received",
    "TCP_COPIED": "tcp_sock.copied_seq",
    "TCP_LAST_SENT": "tcp_sock.tcp_wstamp_ns",
    "TCP_RECEIVED": "tcp_sock.rcv_nxt",
    "UNIX_ADDRESS": "unix_sock.addr",
    "UNIX_PEER": "unix_sock.peer",
}


def connection_layout() -> dict[str, int]:
    """Returns the offsets that the programs of native/bpf/requests need, or raises."""
    found, files = offsets_of(_MEMBERS), file_layout()
    if not (found and files):
        raise XprobeError(
            Code.COLLECTOR_UNAVAILABLE,
            "This kernel's BTF is missing, or does not describe its sockets.",
            ["Use a kernel built with CONFIG_DEBUG_INFO_BTF."],
        )
    # Linux 6.13 renamed a file's count of holders, and has it start from 0.
    holders = offsets_of({"FILE_OTHER_HOLDERS": "file.f_ref"})
    return found | files | (holders or offsets_of({"FILE_HOLDERS": "file.f_count"}))


def arrival_hooks() -> dict[str, str]:
    """Returns the program for each raw tracepoint. Unix sockets have one only from Linux 6.3."""
    hooks = {"tcp_probe": "on_tcp_segment"}
    if has_tracepoint("sk_data_ready"):
        hooks["sk_data_ready"] = "on_data_ready"
    return hooks
