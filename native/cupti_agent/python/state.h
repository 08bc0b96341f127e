/* SPDX-License-Identifier: Apache-2.0 */
/* Holds which recording Python's hooks serve, and which one they should serve. */
#ifndef XPROBE_AGENT_PYTHON_STATE_H
#define XPROBE_AGENT_PYTHON_STATE_H

#include "core/recording.h"

/* Says what the hooks should be. A fork wipes it. */
extern struct xp_python_plan {
    uint32_t epoch;   /* of the recording that Python is to be hooked for, or 0 */
    uint32_t helpers; /* threads that are on their way to set or remove the hooks */
    bool has_asked_to_unhook;
    bool is_changing_hooks; /* under the GIL */
} *xp_python_plan __attribute__((visibility("hidden")));

struct xp_ring *xp_python_enter_ring(uint32_t epoch);

static inline void xp_python_leave_ring(struct xp_ring *const *ring) {
    if (*ring)
        xp_leave(xp_own_thread);
}

/* Declares `ring`, which stays mapped to the end of the block, or is NULL if the recording with
 * that epoch is over. No Python may be called in that block. */
#define XP_RING_OF(epoch)                                                                          \
    __attribute__((cleanup(xp_python_leave_ring))) struct xp_ring *const ring =                    \
        xp_python_enter_ring(epoch)

/* Everything below needs the GIL. */

/* Says what the hooks are. */
extern struct xp_python {
    uint32_t epoch; /* of the recording that the hooks serve, or 0 */
    uint32_t options;
    uint64_t min_duration_ns;
    uint64_t last_span_id;
} xp_python __attribute__((visibility("hidden")));

/* The hooks call back into source.c, which set them, through this pointer. It is set as the agent
 * is set up, before there is any hook. */
extern bool (*xp_python_catch_up)(bool may_unhook) __attribute__((visibility("hidden")));

/* Says whether to record. Every hook asks this first. If the recording has ended or changed, and
 * with `may_unhook`, the hooks are removed or replaced. */
static inline bool xp_python_is_live(bool may_unhook) {
    uint32_t wanted = xp_load(&xp_python_plan->epoch, RELAXED);
    return XP_LIKELY(wanted && wanted == xp_python.epoch && xp_lifeline_holds()) ||
           xp_python_catch_up(may_unhook);
}

/* Adds `counts` to the ring's, and sets the costs too if `counts` has them. */
void xp_python_count(struct xp_python_status counts);

#endif
