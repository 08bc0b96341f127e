/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Writes the span of a request. No write says that it is a reply's last, so that happens only at
 * the connection's next request, at its close, or in a sweep that Python asks for. This file comes
 * after protocols.c. */

#include "requests/request_records.h"

enum { MS = 1000000 };
/* Clients also say goodbye, which gets no reply. A request counts as abandoned after this long. */
enum { ABANDONED_NS = 10 * MS };

BPF_TABLE("hash", u64, struct xp_connection, connections, XP_MOST_CONNECTIONS);
/* Holds the ids of spans that have just become due. A sweep runs beside the server's own
 * syscalls, and whichever of them adds the id writes the span. */
BPF_TABLE("lru_hash", u64, u64, claimed_spans, XP_MOST_CONNECTIONS);

static __always_inline bool is_over(const struct xp_open_request *request, u64 now_ns) {
    return request->done_ns && now_ns >= request->done_ns;
}

/* Says whether a request is due to be written, though no syscall has ended it. */
static __always_inline bool is_due(const struct xp_control *settings,
                                   const struct xp_open_request *request, u64 now_ns) {
    return is_over(request, now_ns) || request->read_ns < settings->resumed_ns;
}

/* Says whether a reply has been coming in pieces, and the next may well be on its way. */
static __always_inline bool is_streaming(const struct xp_open_request *request, u64 now_ns) {
    return request->gaps > 1 && now_ns - request->written_ns < 2 * request->longest_gap_ns;
}

/* Writes a request's span, or only its begin if it has had no reply. */
static __always_inline void write_request(struct xp_control *settings,
                                          const struct xp_open_request *request,
                                          const struct xp_peer *peer, u64 now_ns) {
    u64 span_id = request->span_id;
    if (is_only_tls(request->opening, request->bytes) ||
        (!request->written_ns && gets_no_reply(request->opening, request->bytes)) ||
        (is_due(settings, request, now_ns) && claimed_spans.insert(&span_id, &now_ns)))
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
    bool is_mostly_pause = 2 * request->paused_ns > request->written_ns - begin_ns;
    if (request->written_ns && !request->overlaps && (request->is_unclear || is_mostly_pause))
        __sync_fetch_and_add(&settings->unclear_requests, 1);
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

/* Writes the span of a connection that makes no more syscalls. Python runs this program itself,
 * with the inode number and an xp_sweep. */
int on_sweep(struct bpf_raw_tracepoint_args *context) {
    u64 inode = context->args[0], why = context->args[1], now_ns = bpf_ktime_get_ns();
    struct xp_control *settings = current_settings();
    struct xp_connection *connection = connections.lookup(&inode);
    if (!settings || !connection)
        return 0;
    struct xp_open_request request = connection->request;
    if (why == XP_SWEEP_SILENT && !is_due(settings, &request, now_ns - XP_SWEEP_MARGIN_NS))
        return 0;
    if (why == XP_SWEEP_LAST && is_streaming(&request, now_ns))
        request.written_ns = 0;
    /* If the id has changed, the copy may mix two requests. */
    if (request.span_id && request.span_id != connection->swept_id &&
        request.span_id == *(volatile u64 *)&connection->request.span_id) {
        write_request(settings, &request, &connection->peer, now_ns);
        connection->swept_id = request.span_id;
    }
    if (why != XP_SWEEP_SILENT)
        connections.delete(&inode);
    return 0;
}
