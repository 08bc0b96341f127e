/* SPDX-License-Identifier: Apache-2.0 */
/* CPython as a source of events: the life cycle of its hooks. Whoever has the GIL brings them into
 * line with the recording: a helper thread, the interpreter at its start, or a hook itself. */
#ifndef XPROBE_AGENT_PYTHON_SESSION_H
#define XPROBE_AGENT_PYTHON_SESSION_H

#include "python/api.h"
#include "python/hits.h"
#include "python/quick_clock.h"
#include "core/recording.h"
#include "core/source.h"

extern const struct xp_source xp_python_source;

/* A fork wipes this. */
extern struct xp_python_plan {
    uint32_t epoch; /* of the recording that Python is to be hooked for, or 0 */
    uint32_t helpers;
    bool has_asked_to_unhook;
    bool is_changing_hooks; /* under the GIL */
} *xp_python_plan __attribute__((visibility("hidden")));

/* Has the main thread call `body` when it next runs Python. This needs no GIL, and takes one brief
 * lock.
 */
void xp_python_call_soon(int (*body)(void *));
/* Runs `body` with the GIL, on a thread of the agent's. False if no interpreter is running. */
bool xp_python_with_gil(void (*body)(void));

/* All below needs the GIL. */

extern struct xp_python {
    uint32_t epoch; /* of the recording that the hooks serve, or 0 */
    uint32_t options;
    uint64_t min_duration_ns;
    uint64_t last_span_id;
} xp_python __attribute__((visibility("hidden")));

bool xp_python_catch_up(bool may_unhook);

/* Each hook asks first. */
static inline bool xp_python_is_live(bool may_unhook) {
    uint32_t wanted = xp_load(&xp_python_plan->epoch, RELAXED);
    return XP_LIKELY(wanted && wanted == xp_python.epoch && xp_lifeline_holds()) ||
           xp_python_catch_up(may_unhook);
}

static inline bool xp_python_write(const struct xp_draft *draft) {
    struct xp_thread *thread = xp_this_thread();
    struct xp_writer *writer = xp_enter(thread);
    if (!writer)
        return false;
    bool is_written = thread->epoch == xp_python.epoch && xp_write_named(writer, draft);
    xp_leave(thread);
    return is_written;
}

/* Adds its counts to the ring's, and sets the cost if it has one. */
void xp_python_count(struct xp_python_status counts);

/* A span from its begin to its end. Under a minimum duration, both are written at the end. */
struct xp_python_span {
    uint64_t id;
    uint64_t start_ns; /* only if its begin is still to be written */
    struct xp_hit_totals hits;
    bool is_dropped;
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

void xp_python_end(struct xp_draft *draft, struct xp_python_span span, uint64_t end_ns);

/* Sets the hooks as a launched command starts. `caller` is an address in the interpreter's code. */
void xp_python_start_with_interpreter(const void *caller);

#endif
