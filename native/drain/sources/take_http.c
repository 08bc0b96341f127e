/* SPDX-License-Identifier: Apache-2.0 */
#include "take_http.h"

#include <linux/bpf.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CUT "…"

/* A request that claims to have waited longer comes from a damaged ring. */
static const uint64_t LONGEST_WAIT_NS = UINT64_C(1) << 52;

/* Holds a copy of a request, which the target can no longer change. */
struct request {
    struct xp_http_request head;
    char text[XP_LONGEST_METHOD + XP_LONGEST_STRING + sizeof(CUT)];
};

/* Copies a request out of the ring. Returns false if it is damaged. */
static bool read_request(const struct item *item, struct request *request) {
    struct xp_http_request *head = &request->head;
    if (item->values.size < sizeof(*head))
        return false;
    memcpy(head, item->values.start, sizeof(*head));
    __asm__ volatile("" ::: "memory"); /* The checks must read the copy, and not the ring. */
    size_t size = (size_t)head->method_bytes + head->path_bytes;
    if (head->method_bytes > XP_LONGEST_METHOD || head->path_bytes > XP_LONGEST_STRING ||
        sizeof(*head) + size > item->values.size || head->least_wait_ns > LONGEST_WAIT_NS ||
        head->handled_ns > INT64_MAX / 2)
        return false;
    memcpy(request->text, item->values.start + sizeof(*head), size);
    if (head->is_path_cut) {
        memcpy(request->text + size, CUT, sizeof(CUT));
        head->path_bytes += sizeof(CUT) - 1;
    }
    return true;
}

/* Returns the time of arrival that eBPF has filed under a ticket, or 0. */
static uint64_t arrival_of(const struct xp_agent_drain *drain, uint64_t ticket) {
    uint64_t arrived_ns = 0;
    union bpf_attr lookup = {.map_fd = drain->options.tickets_fd,
                             .key = (uintptr_t)&ticket,
                             .value = (uintptr_t)&arrived_ns};
    if (ticket && lookup.map_fd)
        syscall(SYS_bpf, BPF_MAP_LOOKUP_ELEM, &lookup, offsetof(union bpf_attr, flags));
    return arrived_ns;
}

/* Returns how long a request had waited when its handler started, at `handled_ns`. */
static uint64_t wait_of(struct xp_agent_drain *drain, const struct xp_http_request *request,
                        int64_t handled_ns) {
    int64_t arrived_ns = (int64_t)arrival_of(drain, request->ticket);
    drain->requests++;
    if (!arrived_ns) {
        drain->unknown_arrivals++;
        return request->least_wait_ns;
    }
    return arrived_ns < handled_ns ? (uint64_t)(handled_ns - arrived_ns) : 0;
}

static void write_one(struct xp_agent_drain *drain, uint32_t selection, enum xp_phase phase,
                      const struct xp_http_record *record) {
    struct xp_template_key key = {.entry_type = XP_ENTRY_REQUEST, .phase = phase};
    if (phase == XP_PHASE_END && record->status)
        key.parts = XP_WITH_STATUS;
    if (phase == XP_PHASE_BEGIN)
        key.parts =
            (record->method.size ? XP_WITH_METHOD : 0) | (record->path.size ? XP_WITH_PATH : 0);
    if (should_write(drain, selection, phase))
        write_event(drain, key, selection, record, sizeof(*record));
}

void take_http(struct xp_agent_drain *drain, const struct item *item) {
    const struct xp_entry *entry = &item->entry;
    const struct xp_agent_options *options = &drain->options;
    /* Only the drain knows a request's length. Under a minimum, it writes both ends at the end. */
    bool is_end = entry->flags & XP_IS_END, is_held = options->min_duration_ns;
    struct request request;
    if (!read_request(item, &request)) {
        drain->chunks.damaged++;
        return;
    }
    const struct xp_entry plain = {.type = XP_ENTRY_REQUEST};
    uint32_t selection = selection_for(drain, XP_ENTRY_REQUEST << 1 | 1, &plain,
                                       (struct xp_chars){"request", sizeof("request") - 1});
    struct xp_http_record record = {
        .head.span_id = options->first_span_id + entry->id,
        .head.pid = options->pid,
        .head.tid = tid_to_write(drain, item->thread, item->tid),
        .method = {request.text, request.head.method_bytes},
        .path = {request.text + request.head.method_bytes, request.head.path_bytes},
        .status = request.head.status,
    };
    int64_t end_ns = (int64_t)entry->ts_ns - options->clock_offset_ns;
    if (is_end == is_held) {
        int64_t handled_ns = (int64_t)request.head.handled_ns - options->clock_offset_ns;
        record.waited_ns = wait_of(drain, &request.head, handled_ns);
        record.head.ts_ns = handled_ns - (int64_t)record.waited_ns;
        if (is_held && end_ns < record.head.ts_ns + (int64_t)options->min_duration_ns) {
            drain->too_short++;
            return;
        }
        write_one(drain, selection, XP_PHASE_BEGIN, &record);
    }
    record.head.ts_ns = end_ns;
    if (is_end)
        write_one(drain, selection, XP_PHASE_END, &record);
}
