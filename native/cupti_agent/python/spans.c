/* SPDX-License-Identifier: Apache-2.0 */
#include "python/spans.h"

#include "core/totals.h"

struct xp_hit_costs xp_hit_costs;

_Static_assert((int)XP_ENTRY_CALL >= (int)XP_GPU_KINDS,
               "a total's kind must tell Python's entries from GPU work");

/* Adds a span to its total in the ring, with the hits inside it if those are known. */
static void add_to_total(const struct xp_draft *draft, uint64_t ns, struct xp_hit_totals at_begin,
                         struct xp_hit_totals at_end) {
    XP_RING_OF(xp_python.epoch);
    if (!ring || xp_load(&ring->are_totals_suspended, RELAXED))
        return;
    const struct xp_recording *recording = xp_own_thread->writer.recording;
    struct xp_gpu_key key = {
        .kind = draft->type,
        .name = draft->registered
                    ? xp_registry_intern(draft->registered, recording, true)
                    : xp_ring_intern(ring, draft->text.chars, draft->text.bytes, true),
        .device =
            draft->domain ? xp_registry_intern(xp_registry_at(draft->domain), recording, true) : 0,
    };
    XP_HOLD(&xp_process->totals_lock);
    struct xp_total *total = xp_totals_add(recording, key, ns);
    if (total && at_end.thread && at_end.thread == at_begin.thread) {
        total->hits += at_end.count - at_begin.count;
        total->hits_ns += at_end.cost_ns - at_begin.cost_ns;
        total->count_with_hits++;
    }
}

void xp_python_end(struct xp_draft *draft, struct xp_python_span span, uint64_t end_ns) {
    draft->id = span.id;
    struct xp_hit_totals hits = xp_hits_add(xp_own_thread, xp_hit_costs.end_ns);
    bool is_exempt = draft->type == XP_ENTRY_GC && xp_python.options & XP_PYTHON_EVERY_GC;
    if (span.start_ns && !is_exempt && end_ns - span.start_ns < xp_python.min_duration_ns)
        return xp_python_count((struct xp_python_status){.too_short = 1});
    if (xp_python.options & XP_PYTHON_TOTALS)
        return add_to_total(draft, end_ns - span.start_ns, span.hits, hits);
    if (span.start_ns) {
        const struct xp_bytes *at_end = draft->values;
        draft->ts_ns = span.start_ns;
        draft->values = span.values;
        xp_hits_write(draft, span.hits);
        span.is_dropped = !xp_python_write(draft);
        draft->values = at_end;
    }
    xp_hits_write(draft, hits);
    draft->flags |= XP_IS_END;
    draft->ts_ns = end_ns;
    if (span.is_dropped)
        xp_count_drop();
    else
        xp_python_write(draft);
}
