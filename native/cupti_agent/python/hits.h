/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps each thread's running totals of how often the hooks ran, and of what that cost. They are
 * kept only while a hook can run without writing an event, since otherwise xprobe counts the
 * events. */
#ifndef XPROBE_AGENT_PYTHON_HITS_H
#define XPROBE_AGENT_PYTHON_HITS_H

#include "core/entries.h"
#include "core/thread_state.h"

/* Holds the measured costs of the hooks. The GIL guards it. */
extern struct xp_hit_costs {
    bool are_counted;
    /* These are the costs of a recorded call's two ends, which add up to all that the hooks cost
     * it. */
    uint64_t begin_ns, end_ns;
    /* This is the cost of a hook that finds nothing to do. */
    uint64_t idle_ns;
} xp_hit_costs __attribute__((visibility("hidden")));

struct xp_hit_totals {
    const struct xp_thread *thread; /* NULL if nothing is counted */
    uint64_t count, cost_ns;
};

/* Adds a hit, and returns the totals from before it. */
static inline struct xp_hit_totals xp_hits_add(struct xp_thread *thread, uint64_t cost_ns) {
    if (!xp_hit_costs.are_counted || !thread)
        return (struct xp_hit_totals){0};
    struct xp_hit_totals before = {thread, thread->python_hits, thread->python_hits_ns};
    thread->python_hits++;
    thread->python_hits_ns += cost_ns;
    return before;
}

/* Puts totals into an entry's details, except for a collection, which has details of its own. */
static inline void xp_hits_write(struct xp_draft *draft, struct xp_hit_totals totals) {
    if (totals.thread && draft->type != XP_ENTRY_GC) {
        draft->flags |= XP_HAS_DETAILS;
        draft->details =
            (struct xp_details){.payload = totals.cost_ns, .category = (uint32_t)totals.count};
    }
}

#endif
