/* SPDX-License-Identifier: Apache-2.0 */
/* Writes Python's entries and spans to the ring. Everything here needs the GIL. */
#ifndef XPROBE_AGENT_PYTHON_SPANS_H
#define XPROBE_AGENT_PYTHON_SPANS_H

#include "python/hits.h"
#include "python/quick_clock.h"
#include "python/state.h"

/* Writes one entry. Returns false if it was dropped, or if the recording is over. */
static inline bool xp_python_write(const struct xp_draft *draft) {
    struct xp_thread *thread = xp_this_thread();
    struct xp_writer *writer = xp_enter(thread);
    if (!writer)
        return false;
    bool is_written = thread->epoch == xp_python.epoch && xp_write_named(writer, draft);
    xp_leave(thread);
    return is_written;
}

/* Holds a span from its begin to its end. Under a minimum duration, both are written at the end. */
struct xp_python_span {
    uint64_t id;
    uint64_t start_ns; /* only if its begin is still to be written */
    struct xp_hit_totals hits;
    bool is_dropped;
    struct xp_bytes *values; /* of a begin that is still to be written; the caller owns them */
};

static inline struct xp_python_span xp_python_begin(struct xp_draft *draft) {
    struct xp_python_span span = {.id = draft->id = ++xp_python.last_span_id};
    if (xp_hit_costs.are_counted)
        xp_hits_write(draft, span.hits = xp_hits_add(xp_this_thread(), xp_hit_costs.begin_ns));
    draft->ts_ns = xp_quick_now_ns();
    if (xp_python.min_duration_ns)
        span.start_ns = draft->ts_ns;
    else
        span.is_dropped = !xp_python_write(draft);
    return span;
}

/* Writes the span's end, or adds the span to a total, unless it was too short. */
void xp_python_end(struct xp_draft *draft, struct xp_python_span span, uint64_t end_ns);

#endif
