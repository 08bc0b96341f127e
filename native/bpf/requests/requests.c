/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Records net:request: from a request's arrival on an accepted connection to the last write of its
 * reply.
 *
 * Reads make a request, and the writes after them make its reply. No write says that it is the
 * last, so a span is written only at the connection's next request, at its close, or in a sweep
 * that Python asks for. This file comes after arrivals.c and protocols.c. */

#include "requests/request_records.h"

enum { MS = 1000000 };
/* A server that has gone back to reading has most likely replied. Some read only to notice that the
 * client has left, and go on writing, so only this much silence ends the reply. */
enum { SILENCE_AFTER_READ_NS = 1000 * MS };
/* Redis writes a short reply at once. What it writes later is a message that nobody asked for. */
enum { SILENCE_OF_REDIS_NS = 10 * MS };
/* A shorter write hands its data over at once, and so counts from its start. Its end would include
 * the time for which the client that it woke took the CPU. */
enum { LONG_WRITE_BYTES = 16384 };
/* Clients also say goodbye, which gets no reply. A request counts as abandoned after this long. */
enum { ABANDONED_NS = 10 * MS };
/* After this many overlaps, a connection is taken to multiplex, and all its requests to overlap. */
enum { OVERLAPS_OF_MULTIPLEXING = 3 };

/* Describes a syscall of a recorded thread on a socket. */
struct socket_call {
    struct xp_control *settings;
    struct xp_record ids;
    void *kernel_regs;
    u32 role;
    u64 inode;
    void *sock;
};

BPF_TABLE("array", u32, u32, connection_roles, XP_SYSCALL_SLOTS);
BPF_TABLE("hash", u64, struct xp_connection, connections, XP_MOST_CONNECTIONS);
/* Holds the ids of spans that a silence has just ended. A sweep runs beside the server's own
 * syscalls, and whichever of them adds the id writes the span. */
BPF_TABLE("lru_hash", u64, u64, claimed_spans, XP_MOST_CONNECTIONS);

static __always_inline u32 connection_role(u64 number) {
    u32 key = number;
    u32 *role = connection_roles.lookup(&key);
    return role ? *role : XP_DOES_NOTHING;
}

static __always_inline bool is_over(const struct xp_open_request *request, u64 now_ns) {
    return request->done_ns && now_ns >= request->done_ns;
}

/* Writes a request's span, or only its begin if it has had no reply. */
static __always_inline void write_request(struct xp_control *settings,
                                          const struct xp_open_request *request,
                                          const struct xp_peer *peer, u64 now_ns) {
    u64 span_id = request->span_id;
    if (is_only_tls(request->opening, request->bytes) ||
        (is_over(request, now_ns) && claimed_spans.insert(&span_id, &now_ns)))
        return;
    u64 begin_ns = request->arrived_ns ? request->arrived_ns : request->read_ns;
    struct xp_request_record record = {
        .head = {.ts_ns = request->written_ns, .span_id = span_id, .pid = request->pid},
        .waited_ns = request->read_ns - begin_ns,
        .peer = *peer,
    };
    record.head.slot = request->overlaps ? XP_SLOT_OVERLAPPING : XP_SLOT_REQUEST;
    record.head.unreadable = request->arrived_ns ? 0 : XP_NO_ARRIVAL;
    if (!request->arrived_ns && !request->overlaps)
        __sync_fetch_and_add(&settings->unknown_arrivals, 1);
    count_begin(record.head.slot);
    u64 write = settings->mode == XP_MODE_EVENTS ? wanted(record.head.slot) & XP_WANT_BEGIN : 0;
    if (request->written_ns)
        write |= close_span(settings, &(struct xp_record){.ts_ns = begin_ns}, &record.head, false);
    record.head.ts_ns = begin_ns;
    record.head.tid = request->reader;
    if (write & XP_WANT_BEGIN)
        emit(settings, &record, sizeof(record));
    record.head.record_type = XP_RECORD_END;
    record.head.ts_ns = request->written_ns;
    record.head.tid = request->writer;
    if (write & XP_WANT_END)
        emit(settings, &record, sizeof(record));
}

static __always_inline void end_request(struct xp_control *settings,
                                        struct xp_connection *connection, u64 now_ns) {
    struct xp_open_request *request = &connection->request;
    bool is_unwritten = request->span_id && request->span_id != connection->swept_id;
    if (is_unwritten && (request->written_ns || now_ns - request->read_ns >= ABANDONED_NS))
        write_request(settings, request, &connection->peer, now_ns);
    request->span_id = request->written_ns = request->done_ns = 0;
}

static __always_inline u64 argument(const struct socket_call *call, u64 index) {
    return (u64)pointer_at(call->kernel_regs, sizeof(u64) * index);
}

static __always_inline bool is_stream(void *sock) {
    u16 family = family_of(sock);
    return (u16)number_at(sock, SOCK_TYPE) == SOCK_STREAM &&
           (family == AF_UNIX || family == AF_INET || family == AF_INET6);
}

/* Says whether a socket came from a listening one, whose backlog or address it then has. */
static __always_inline bool is_accepted(void *sock) {
    if (family_of(sock) != AF_UNIX)
        return number_at(sock, SOCK_BACKLOG);
    /* An address starts with the count of its holders. A client seldom has one of its own. */
    void *address = pointer_at(sock, UNIX_ADDRESS);
    return address &&
           (number_at(address, 0) > 1 || !pointer_at(pointer_at(sock, UNIX_PEER), UNIX_ADDRESS));
}

/* Fills in the rest of a call, and says whether it is a recorded thread's, on a socket. */
static __always_inline bool find_socket(struct socket_call *call, s64 accepted) {
    if (!(call->settings = recording(&call->ids)))
        return false;
    void *file = file_of(call->role == XP_DOES_ACCEPT ? accepted : argument(call, REG_KEPT_ARG0));
    void *inode = pointer_at(file, FILE_INODE);
    if (!file || !is_socket(inode) || is_32_bit(call->kernel_regs))
        return false;
    call->inode = (u64)pointer_at(inode, INODE_NUMBER);
    call->sock = sock_of(file);
    return true;
}

/* Returns the connection that a call is on, or NULL. A request from an earlier window ends here. */
static __always_inline struct xp_connection *connection_of(const struct socket_call *call) {
    u64 inode = call->inode;
    struct xp_connection *connection = connections.lookup(&inode);
    if (connection && connection->request.span_id &&
        connection->request.read_ns < call->settings->resumed_ns)
        end_request(call->settings, connection, bpf_ktime_get_ns());
    return connection;
}

static __always_inline struct xp_connection *add_connection(const struct socket_call *call) {
    if (!is_stream(call->sock))
        return NULL;
    u64 inode = call->inode;
    struct xp_connection fresh = {.request.pid = call->ids.pid};
    read_peer(&fresh.peer, call->sock);
    connections.insert(&inode, &fresh);
    struct xp_connection *added = connections.lookup(&inode);
    if (!added)
        __sync_fetch_and_add(&call->settings->lost, 1);
    return added;
}

/* Says whether a read takes data from its socket, and does not only look. */
static __always_inline bool takes_data(const struct socket_call *call) {
    enum { MSG_PEEK = 2, MSG_ERRQUEUE = 0x2000 };
    if (call->role != XP_DOES_RECVFROM && call->role != XP_DOES_RECVMSG)
        return true;
    u64 flags = argument(call, call->role == XP_DOES_RECVFROM ? REG_ARG3 : REG_ARG2);
    return !(flags & (MSG_PEEK | MSG_ERRQUEUE));
}

static __always_inline void before_read(struct xp_open_request *request,
                                        const struct socket_call *call) {
    if (request->written_ns && !request->done_ns && takes_data(call))
        request->done_ns = bpf_ktime_get_ns() + SILENCE_AFTER_READ_NS;
}

/* Notes a write as it begins, since the client may answer it before it returns. */
static __always_inline void before_write(struct xp_connection *connection,
                                         const struct socket_call *call) {
    struct xp_open_request *request = &connection->request;
    const u8 *data = (const u8 *)argument(call, REG_ARG1);
    u64 size = call->role == XP_DOES_WRITE ? argument(call, REG_ARG2) : 0;
    if (!request->span_id || is_http_continue(data, size))
        return;
    u64 now_ns = bpf_ktime_get_ns();
    /* A server says goodbye in TLS when it closes an idle connection. */
    bool is_late = request->written_ns && now_ns - request->written_ns >= SILENCE_AFTER_READ_NS;
    if (is_over(request, now_ns) || (is_late && is_tls_alert(bytes_at(data, size, 0), size)))
        return end_request(call->settings, connection, now_ns);
    request->writer = call->ids.tid;
    request->written_ns = now_ns;
    request->done_ns = is_redis_command(request->opening) ? now_ns + SILENCE_OF_REDIS_NS : 0;
}

/* Follows a write that was long, or found no room. More of the reply may come at any time. */
static __always_inline void after_long_write(struct xp_open_request *request, u32 tid) {
    if (request->written_ns && request->writer == tid) {
        request->done_ns = 0;
        request->written_ns = bpf_ktime_get_ns();
    }
}

/* Returns where a read has put its first bytes, and lowers `size` to how many are there. */
static __always_inline const u8 *first_buffer(const struct socket_call *call, u64 *size) {
    enum { VECTORS_OF_MESSAGE = 16 };
    const u8 *place = (const u8 *)argument(call, REG_ARG1);
    if (call->role == XP_DOES_READ || call->role == XP_DOES_RECVFROM)
        return place;
    if (call->role == XP_DOES_RECVMSG)
        bpf_probe_read_user(&place, sizeof(place), place + VECTORS_OF_MESSAGE);
    u64 vector[2] = {};
    bpf_probe_read_user(vector, sizeof(vector), place);
    *size = vector[1] < *size ? vector[1] : *size;
    return (const u8 *)vector[0];
}

/* Ends the connection's last request, and begins its next. */
static __always_inline void begin_request(struct xp_connection *connection,
                                          const struct socket_call *call) {
    struct xp_open_request *request = &connection->request;
    u64 arrived_ns = take_arrival(call->sock), now_ns = bpf_ktime_get_ns();
    /* The client did not wait for the reply to the last one. */
    bool overlaps = arrived_ns && arrived_ns < request->written_ns &&
                    !is_only_tls(request->opening, request->bytes);
    request->overlaps |= overlaps;
    connection->overlaps += overlaps;
    end_request(call->settings, connection, now_ns);
    request->pid = call->ids.pid;
    request->reader = call->ids.tid;
    request->arrived_ns = arrived_ns;
    request->read_ns = now_ns;
    request->bytes = 0;
    request->overlaps = overlaps || connection->overlaps >= OVERLAPS_OF_MULTIPLEXING;
    request->span_id = next_span_id();
}

static __always_inline void after_read(struct xp_connection *connection,
                                       const struct socket_call *call, u64 result) {
    struct xp_open_request *request = &connection->request;
    u64 size = result;
    const u8 *data = first_buffer(call, &size);
    u32 opening = bytes_at(data, size, 0);
    if (!request->span_id || request->written_ns ||
        ends_tls_handshake(request->opening, request->bytes)) {
        if (is_http2(data, size, opening))
            connection->overlaps = OVERLAPS_OF_MULTIPLEXING;
        begin_request(connection, call);
        request->opening = opening;
        if (is_batch(data, size, opening))
            request->overlaps = true;
    } else if (request->ends_in_newline && opens_another(opening, request->opening)) {
        request->overlaps = true;
    }
    request->bytes += result;
    request->ends_in_newline = bytes_at(data, size, result - 1) == '\n';
}

static __always_inline void before_close(struct xp_connection *connection,
                                         const struct socket_call *call) {
    enum { SHUT_RD = 0 };
    /* A server that forks closes its own copy of a connection that its child serves. */
    if (connection->request.span_id && connection->request.pid != call->ids.pid)
        return;
    if (call->role == XP_DOES_SHUTDOWN && (u32)argument(call, REG_ARG1) == SHUT_RD)
        return;
    end_request(call->settings, connection, bpf_ktime_get_ns());
    u64 inode = call->inode;
    if (call->role == XP_DOES_CLOSE)
        connections.delete(&inode);
}

int on_request_enter(struct bpf_raw_tracepoint_args *context) {
    u32 role = connection_role(context->args[1]);
    if (role == XP_DOES_NOTHING || role == XP_DOES_ACCEPT)
        return 0;
    struct socket_call call = {.kernel_regs = (void *)context->args[0], .role = role};
    struct xp_connection *connection = find_socket(&call, 0) ? connection_of(&call) : NULL;
    if (!connection)
        return 0;
    if (role < XP_DOES_WRITE)
        before_read(&connection->request, &call);
    else if (role < XP_DOES_SHUTDOWN)
        before_write(connection, &call);
    else
        before_close(connection, &call);
    return 0;
}

/* This needs nothing from the call's entry, so it also sees a read that began before recording. */
int on_request_exit(struct bpf_raw_tracepoint_args *context) {
    enum { EAGAIN = 11 };
    void *kernel_regs = (void *)context->args[0];
    u32 role = connection_role(number_at(kernel_regs, sizeof(u64) * REG_SYSCALL));
    s64 result = context->args[1];
    bool is_write = role == XP_DOES_WRITE || role == XP_DOES_OTHER_WRITE;
    bool has_read = role != XP_DOES_NOTHING && role < XP_DOES_WRITE && result > 0;
    if (!has_read && !(role == XP_DOES_ACCEPT && result >= 0) &&
        !(is_write && (result >= LONG_WRITE_BYTES || result == -EAGAIN)))
        return 0;
    struct socket_call call = {.kernel_regs = kernel_regs, .role = role};
    if (!find_socket(&call, result) || !takes_data(&call))
        return 0;
    struct xp_connection *connection = connection_of(&call);
    if (!connection && !is_write && (role == XP_DOES_ACCEPT || is_accepted(call.sock)))
        connection = add_connection(&call);
    if (connection && is_write)
        after_long_write(&connection->request, call.ids.tid);
    else if (connection && has_read)
        after_read(connection, &call, result);
    return 0;
}

/* Writes the span of a connection that makes no more syscalls. Python runs this program itself,
 * with the inode number and an xp_sweep. */
int on_sweep(struct bpf_raw_tracepoint_args *context) {
    u64 inode = context->args[0], why = context->args[1], now_ns = bpf_ktime_get_ns();
    struct xp_control *settings = current_settings();
    struct xp_connection *connection = connections.lookup(&inode);
    if (!settings || !connection)
        return 0;
    const struct xp_open_request request = connection->request;
    bool is_due = request.written_ns || why == XP_SWEEP_LAST;
    if (why == XP_SWEEP_SILENT)
        is_due = is_over(&request, now_ns - XP_SWEEP_MARGIN_NS);
    /* If the id has changed, the copy may mix two requests. */
    if (is_due && request.span_id && request.span_id != connection->swept_id &&
        request.span_id == *(volatile u64 *)&connection->request.span_id) {
        write_request(settings, &request, &connection->peer, now_ns);
        connection->swept_id = request.span_id;
    }
    if (why != XP_SWEEP_SILENT)
        connections.delete(&inode);
    return 0;
}
