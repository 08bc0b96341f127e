/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Records who wrote the data that a task reads from a pipe or a local socket.
 *
 * The scheduler cannot say that: a task's thread need not sleep while the task waits, and the
 * writer may be another task on the same thread. So a write leaves a note at the receiving end, and
 * a read of that end turns the note into a record. This file comes after descriptors.c. */

#include "inputs.h"

/* A read that follows another of the same end more closely ends no long wait, and has no record. */
enum { QUIET_END_NS = 900000 };

/* Identifies a receiving end: a pipe's inode, a Unix socket, or a TCP connection's namespace and
 * direction. Addresses have the form of IPv6. */
struct stream_end {
    u64 object;
    u64 from[2];
    u64 to[2];
    u32 from_port;
    u32 to_port;
};

struct end_note {
    u64 written_ns; /* 0 if every noted write has been read */
    u64 read_ns;
    u64 tried_ns;
    u32 writer;
    u32 writer_pid;
};

/* Describes a thread's latest I/O call. */
struct io_call {
    u64 began_ns;
    u64 previous_ns;
    u32 is_open; /* it is on `end`, and has yet to return */
    u32 is_nonblocking;
    struct stream_end end;
    struct xp_input held; /* a record that awaits its `next_ns`, unless its time is 0 */
};

BPF_TABLE("array", u32, u32, io_roles, XP_SYSCALL_SLOTS);
/* Says whether a recorded thread has waited in epoll, as every runtime of tasks does. */
BPF_TABLE("array", u32, u32, has_event_loop, 1);
BPF_TABLE("lru_hash", struct stream_end, struct end_note, end_notes, 32768);
/* This is by kernel thread id. */
BPF_TABLE("lru_hash", u32, struct io_call, io_calls, 8192);

static __always_inline u32 io_role(u64 number) {
    u32 key = number;
    u32 *role = io_roles.lookup(&key);
    return role ? *role : XP_IO_NONE;
}

/* Writes the receiving end of a TCP socket's data to `end`. Says whether the peer is local. */
static __always_inline bool find_tcp_end(struct stream_end *end, u64 sock, bool is_ipv6,
                                         bool is_write) {
    enum { MAPPED_IPV4 = 0xffff0000 };
    u64 addresses = kernel_word(sock), ports = kernel_word(sock + SOCK_PORTS);
    u64 peer[2] = {0, addresses << 32 | MAPPED_IPV4};
    u64 own[2] = {0, addresses >> 32 << 32 | MAPPED_IPV4};
    if (is_ipv6) {
        bpf_probe_read_kernel(peer, sizeof(peer), (void *)sock + SOCK_ADDRESS6);
        bpf_probe_read_kernel(own, sizeof(own), (void *)sock + SOCK_OWN_ADDRESS6);
    }
    /* Only the peer's port is in network order. */
    u32 peer_port = __builtin_bswap16(ports), own_port = (u16)(ports >> 16);
    end->object = kernel_word(sock + SOCK_NAMESPACE);
    end->from[0] = is_write ? own[0] : peer[0];
    end->from[1] = is_write ? own[1] : peer[1];
    end->to[0] = is_write ? peer[0] : own[0];
    end->to[1] = is_write ? peer[1] : own[1];
    end->from_port = is_write ? own_port : peer_port;
    end->to_port = is_write ? peer_port : own_port;
    bool is_loopback = !peer[0] && (peer[1] & 0xffffffffff) == (127ULL << 32 | MAPPED_IPV4);
    return is_loopback || (peer[0] == own[0] && peer[1] == own[1]);
}

/* Writes the receiving end of a read or a write to `end`. Says whether the file is a pipe or a
 * socket with a local peer. */
static __always_inline bool find_end(struct stream_end *end, u64 file, bool is_write) {
    u64 inode = kernel_word(file + FILE_INODE), type = kernel_word(inode + INODE_MODE) & MODE_TYPE;
    __builtin_memset(end, 0, sizeof(*end));
    end->object = inode;
    if (type != MODE_SOCKET)
        return type == MODE_FIFO;
    u64 socket = kernel_word(file + FILE_PRIVATE), sock = kernel_word(socket + SOCKET_SOCK);
    u16 family = kernel_word(sock + SOCK_FAMILY);
    if (family == AF_UNIX) {
        end->object = is_write ? kernel_word(sock + UNIX_PEER) : sock;
        return end->object;
    }
    return (family == AF_INET || family == AF_INET6) &&
           (u16)kernel_word(socket + SOCKET_TYPE) == SOCK_STREAM &&
           find_tcp_end(end, sock, family == AF_INET6, is_write);
}

static __always_inline struct end_note *note_at(struct stream_end *end) {
    struct end_note *note = end_notes.lookup(end), empty = {};
    if (note)
        return note;
    end_notes.insert(end, &empty);
    return end_notes.lookup(end);
}

static __always_inline struct io_call *current_io_call(void) {
    u32 thread = bpf_get_current_pid_tgid();
    struct io_call *call = io_calls.lookup(&thread), empty = {};
    if (call)
        return call;
    io_calls.insert(&thread, &empty);
    return io_calls.lookup(&thread);
}

/* Notes a write as it begins, since the reader may run before it returns. */
static __always_inline void note_write(struct xp_control *settings, struct io_call *call,
                                       const struct xp_record *ids) {
    struct end_note *note = note_at(&call->end);
    if (note && note->written_ns <= settings->resumed_ns) {
        note->writer = ids->tid;
        note->writer_pid = ids->pid;
        note->written_ns = call->began_ns;
    }
}

int on_io_enter(struct bpf_raw_tracepoint_args *context) {
    u32 role = io_role(context->args[1]), zero = 0;
    u32 *has_loop = role ? has_event_loop.lookup(&zero) : NULL;
    if (!has_loop || !(*has_loop || role == XP_IO_EPOLL))
        return 0;
    struct xp_record ids = {};
    struct xp_control *settings = recording(&ids);
    const u64 *kernel_regs = (const u64 *)context->args[0];
    if (!settings || is_32_bit(kernel_regs) || is_agent_thread())
        return 0;
    if (!*has_loop)
        *has_loop = true;
    struct io_call *call = current_io_call();
    if (!call)
        return 0;
    call->previous_ns = call->began_ns;
    call->began_ns = bpf_ktime_get_ns();
    /* Calls are not seen between two windows, so an older record cannot be completed. */
    if (call->held.head.ts_ns > settings->resumed_ns) {
        call->held.next_ns = call->began_ns;
        emit(settings, &call->held, sizeof(call->held));
    }
    call->held.head.ts_ns = call->is_open = 0;
    if (role != XP_IO_READ && role != XP_IO_WRITE)
        return 0;
    u64 file = (u64)file_of(kernel_word((u64)(kernel_regs + REG_ARG0)));
    if (!file || !find_end(&call->end, file, role == XP_IO_WRITE))
        return 0;
    enum { O_NONBLOCK = 04000 };
    call->is_open = true;
    call->is_nonblocking = kernel_word(file + FILE_FLAGS) & O_NONBLOCK;
    if (role == XP_IO_WRITE)
        note_write(settings, call, &ids);
    return 0;
}

/* Takes the note from an end that has been read, and makes a record if a task may have waited. */
static __always_inline void take_note(struct io_call *call, struct end_note *note) {
    struct xp_input input = {
        .head = {.ts_ns = bpf_ktime_get_ns(), .slot = XP_SLOT_INPUT},
        .written_ns = note->written_ns,
        .tried_ns = note->tried_ns,
        .previous_ns = call->previous_ns,
        .writer = note->writer,
        .writer_pid = note->writer_pid,
    };
    bool was_quiet = input.head.ts_ns - note->read_ns >= QUIET_END_NS;
    note->written_ns = note->tried_ns = 0;
    note->read_ns = input.head.ts_ns;
    if (!was_quiet || !call->is_nonblocking)
        return;
    struct xp_control *settings = recording(&input.head);
    if (!settings || input.written_ns <= settings->resumed_ns ||
        input.previous_ns <= settings->resumed_ns)
        return;
    input.head.record_type = XP_RECORD_INSTANT;
    input.head.unreadable = input.tried_ns ? 0 : XP_INPUT_NO_TRY;
#ifdef HOLDS_INPUTS
    call->held = input;
#else
    input.head.unreadable |= XP_INPUT_NO_NEXT;
    emit(settings, &input, sizeof(input));
#endif
}

int on_io_exit(struct bpf_raw_tracepoint_args *context) {
    enum { EAGAIN = 11 };
    u32 role = io_role(kernel_word(context->args[0] + sizeof(u64) * REG_SYSCALL));
    s64 result = context->args[1];
    if (role != XP_IO_READ && !(role == XP_IO_WRITE && result <= 0))
        return 0;
    u32 thread = bpf_get_current_pid_tgid();
    struct io_call *call = io_calls.lookup(&thread);
    if (!call || !call->is_open)
        return 0;
    call->is_open = false;
    struct end_note *note = note_at(&call->end);
    if (!note)
        return 0;
    if (role == XP_IO_WRITE) {
        if (note->written_ns == call->began_ns)
            note->written_ns = 0;
    } else if (result > 0) {
        take_note(call, note);
    } else if (result == -EAGAIN) {
        note->tried_ns = call->began_ns;
    }
    return 0;
}
