/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Records net:request: from a request's arrival on an accepted connection to the last write of its
 * reply.
 *
 * Reads make a request, and the writes after them make its reply. This file comes after arrivals.c,
 * protocols.c, calls.c and spans.c. */

#include "requests/request_records.h"

/* A server that has gone back to reading has most likely replied. Some read only to notice that the
 * client has left, and go on writing, so only this much silence ends the reply. None ends one in
 * HTTP, where a server sends nothing unasked, or in TLS, which most often carries HTTP. */
enum { SILENCE_AFTER_READ_NS = 1000 * MS };
/* Redis writes a short reply at once. What it writes later is a message that nobody asked for. */
enum { SILENCE_OF_REDIS_NS = 10 * MS };
/* A shorter write hands its data over at once, and so counts from its start. Its end would include
 * the time for which the client that it woke took the CPU. */
enum { LONG_WRITE_BYTES = 16384 };
/* A shorter time between two reads of a request, or two writes of its reply, is no pause. */
enum { PAUSE_NS = 10 * MS };
/* After this many overlaps, a connection is taken to multiplex, and all its requests to overlap. */
enum { OVERLAPS_OF_MULTIPLEXING = 3 };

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
    void *sock = sock_of(call->file);
    if (!is_stream(sock))
        return NULL;
    u64 inode = call->inode;
    struct xp_connection fresh = {.request.pid = call->ids.pid};
    read_peer(&fresh.peer, sock);
    connections.insert(&inode, &fresh);
    struct xp_connection *added = connections.lookup(&inode);
    if (!added)
        __sync_fetch_and_add(&call->settings->lost, 1);
    return added;
}

static __always_inline void before_read(struct xp_connection *connection,
                                        const struct socket_call *call) {
    struct xp_open_request *request = &connection->request;
    if (!request->written_ns || request->done_ns || request->listens_ns ||
        connection->speaks_http || !takes_data(call))
        return;
    request->listens_ns = bpf_ktime_get_ns();
    if (!is_tls(request->opening))
        request->done_ns = request->listens_ns + SILENCE_AFTER_READ_NS;
}

/* Looks at a write that opens with "HTTP", and says whether it is part of a reply. */
static __always_inline bool takes_http_reply(struct xp_connection *connection, const u8 *data,
                                             u64 size) {
    struct xp_open_request *request = &connection->request;
    if (is_http_continue(data, size))
        return false;
    connection->speaks_http = !is_http_upgrade(data, size);
    if (!connection->speaks_http)
        connection->overlaps = OVERLAPS_OF_MULTIPLEXING;
    /* A second reply is to a request that came in one read with other data. */
    if (request->written_ns && (u8)bytes_at(data, size, 9) != '1' && request->has_status)
        request->overlaps = true;
    request->has_status = (u8)bytes_at(data, size, 9) != '1';
    return true;
}

/* Notes a write as it begins, since the client may answer it before it returns. */
static __always_inline void before_write(struct xp_connection *connection,
                                         const struct socket_call *call) {
    struct xp_open_request *request = &connection->request;
    if (!request->span_id)
        return;
    /* Nothing in a reply of Redis's matters. */
    bool is_redis = is_redis_command(request->opening);
    u64 size = is_redis ? 0 : call->role == XP_DOES_WRITE ? call->arguments[2] : ~0ull;
    const u8 *data = is_redis ? NULL : first_buffer(call, &size);
    u64 opening = bytes_at(data, size, 0), now_ns = bpf_ktime_get_ns();
    bool is_http = opening << 8 == HTTP_1 << 8;
    /* A server says goodbye in TLS when it closes a connection, however long that was idle. */
    if (request->written_ns && is_tls(request->opening) && is_tls_alert(opening, size))
        return;
    if (is_http && !takes_http_reply(connection, data, size))
        return;
    /* What TLS writes right after its handshake is its own, and the reply has yet to begin. */
    request->is_unclear |= request->written_ns && request->listens_ns &&
                           now_ns - request->listens_ns >= SILENCE_AFTER_READ_NS &&
                           (u16)request->opening != TLS_CIPHER_CHANGE;
    if (is_over(request, now_ns)) {
        if (request->is_unclear && request->span_id == connection->swept_id)
            __sync_fetch_and_add(&call->settings->unclear_requests, 1);
        return end_request(call->settings, connection, now_ns);
    }
    u64 gap_ns = request->written_ns ? now_ns - request->written_ns : 0;
    request->gaps += gap_ns >= PAUSE_NS;
    if (gap_ns > request->longest_gap_ns)
        request->longest_gap_ns = gap_ns;
    request->writer = call->ids.tid;
    request->written_ns = now_ns;
    request->listens_ns = 0;
    request->done_ns = is_redis ? now_ns + SILENCE_OF_REDIS_NS : 0;
    if (!request->done_ns && !connection->speaks_http && !call->settings->awaits_reads)
        call->settings->awaits_reads = true;
    /* What follows an upgrade is no part of its reply. */
    if (is_http && !connection->speaks_http)
        end_request(call->settings, connection, now_ns);
}

/* Follows a write that was long, or found no room. More of the reply may come at any time. */
static __always_inline void after_long_write(struct xp_connection *connection,
                                             const struct socket_call *call) {
    struct xp_open_request *request = &connection->request;
    if (request->written_ns && request->writer == call->ids.tid) {
        if (!connection->speaks_http)
            call->settings->awaits_reads = true;
        request->done_ns = request->listens_ns = 0;
        request->written_ns = bpf_ktime_get_ns();
    }
}

/* Ends the connection's last request, and begins its next. */
static __always_inline void begin_request(struct xp_connection *connection,
                                          const struct socket_call *call, u32 opening) {
    struct xp_open_request *request = &connection->request;
    u64 arrived_ns = take_arrival(sock_of(call->file)), now_ns = bpf_ktime_get_ns();
    /* The client did not wait for the reply to the last one. */
    bool overlaps = arrived_ns && arrived_ns < request->written_ns &&
                    !is_only_tls(request->opening, request->bytes);
    request->overlaps |= overlaps;
    if (connection->overlaps < OVERLAPS_OF_MULTIPLEXING)
        connection->overlaps += overlaps;
    /* The first request inherits the wait of its connection's handshake. */
    if (request->span_id && !is_only_tls(request->opening, request->bytes)) {
        connection->hello_ns = 0;
    } else if (!request->span_id && (u16)opening == TLS_HANDSHAKE) {
        connection->hello_ns = arrived_ns;
        connection->hello_read_ns = now_ns;
    }
    if (was_handshake_queued(connection->hello_ns, connection->hello_read_ns, arrived_ns))
        arrived_ns = connection->hello_ns;
    end_request(call->settings, connection, now_ns);
    request->pid = call->ids.pid;
    request->reader = call->ids.tid;
    request->opening = opening;
    request->arrived_ns = arrived_ns;
    request->read_ns = request->last_read_ns = now_ns;
    request->paused_ns = request->listens_ns = request->longest_gap_ns = 0;
    request->bytes = request->gaps = request->is_unclear = request->has_status = 0;
    request->overlaps = overlaps || connection->overlaps >= OVERLAPS_OF_MULTIPLEXING;
    request->span_id = next_span_id();
}

/* Follows a later part of a request. After a pause, the earlier part may instead have been a
 * message that gets no reply. HTTP has none of those. */
static __always_inline void continue_request(struct xp_connection *connection,
                                             const struct socket_call *call, u32 opening) {
    struct xp_open_request *request = &connection->request;
    u64 now_ns = bpf_ktime_get_ns(), last_ns = request->last_read_ns;
    request->last_read_ns = now_ns;
    if (request->ends_in_newline && opens_another(opening, request->opening))
        request->overlaps = true;
    if (now_ns - last_ns < PAUSE_NS || connection->speaks_http || is_http_method(request->opening))
        return;
    u64 arrived_ns = take_arrival(sock_of(call->file));
    if (arrived_ns >= last_ns + PAUSE_NS)
        request->paused_ns += arrived_ns - last_ns;
}

static __always_inline void after_read(struct xp_connection *connection,
                                       const struct socket_call *call, u64 result) {
    struct xp_open_request *request = &connection->request;
    u64 size = result;
    const u8 *data = first_buffer(call, &size);
    u32 opening = bytes_at(data, size, 0);
    bool is_answered = !request->span_id || request->written_ns;
    /* This is the rest of a body that the server has answered without reading. */
    if (is_answered && connection->speaks_http && !is_http_method(opening))
        return;
    if (is_answered || ends_tls_handshake(request->opening, request->bytes) ||
        gets_no_reply(request->opening, request->bytes)) {
        if (is_http2(data, size, opening))
            connection->overlaps = OVERLAPS_OF_MULTIPLEXING;
        begin_request(connection, call, opening);
        if (is_batch(data, size, opening))
            request->overlaps = true;
    } else {
        continue_request(connection, call, opening);
    }
    request->bytes += result;
    request->ends_in_newline = bytes_at(data, size, result - 1) == '\n';
}

static __always_inline void before_close(struct xp_connection *connection,
                                         const struct socket_call *call) {
    enum { SHUT_RD = 0 };
    const struct xp_open_request *request = &connection->request;
    /* A server that forks closes its own copy of a connection that its child serves. */
    if (request->span_id && request->pid != call->ids.pid)
        return;
    if (call->role == XP_DOES_SHUTDOWN && (u32)call->arguments[1] == SHUT_RD)
        return;
    /* The reply will go through another descriptor. */
    if (call->role == XP_DOES_CLOSE && request->span_id && !request->written_ns &&
        has_other_holder(call->file))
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
    /* In HTTP and in Redis's protocol, the start of a read says nothing. */
    struct xp_control *settings = role < XP_DOES_WRITE ? current_settings() : NULL;
    if (settings && !settings->awaits_reads)
        return 0;
    struct socket_call call = {.kernel_regs = (void *)context->args[0], .role = role};
    struct xp_connection *connection = find_socket(&call, 0) ? connection_of(&call) : NULL;
    if (!connection)
        return 0;
    if (role < XP_DOES_WRITE)
        before_read(connection, &call);
    else if (role < XP_DOES_SHUTDOWN)
        before_write(connection, &call);
    else
        before_close(connection, &call);
    return 0;
}

/* This needs nothing from the call's entry, so it also sees a read that began before recording. */
int on_request_exit(struct bpf_raw_tracepoint_args *context) {
    enum { EAGAIN = 11 };
    s64 result = context->args[1];
    if (result <= 0 && result != -EAGAIN)
        return 0;
    void *kernel_regs = (void *)context->args[0];
    u32 role = connection_role(number_at(kernel_regs, sizeof(u64) * REG_SYSCALL));
    bool is_write = role >= XP_DOES_WRITE && role < XP_DOES_SHUTDOWN;
    bool has_read = role != XP_DOES_NOTHING && role < XP_DOES_WRITE && result > 0;
    if (!has_read && !(role == XP_DOES_ACCEPT && result > 0) &&
        !(is_write && (result >= LONG_WRITE_BYTES || result == -EAGAIN)))
        return 0;
    struct socket_call call = {.kernel_regs = kernel_regs, .role = role};
    if (!find_socket(&call, result) || !takes_data(&call))
        return 0;
    struct xp_connection *connection = connection_of(&call);
    if (!connection && !is_write && (role == XP_DOES_ACCEPT || is_accepted(sock_of(call.file))))
        connection = add_connection(&call);
    if (connection && is_write)
        after_long_write(connection, &call);
    else if (connection && has_read)
        after_read(connection, &call, result);
    return 0;
}
