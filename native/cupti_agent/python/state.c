/* SPDX-License-Identifier: Apache-2.0 */
#include "python/state.h"

struct xp_python xp_python;
struct xp_python_plan *xp_python_plan;
bool (*xp_python_catch_up)(bool may_unhook);

struct xp_ring *xp_python_enter_ring(uint32_t epoch) {
    struct xp_thread *thread = xp_this_thread();
    struct xp_writer *writer = xp_enter_ring(thread);
    if (writer && thread->epoch != epoch)
        xp_leave(thread);
    return writer && thread->epoch == epoch ? writer->recording->ring : NULL;
}

void xp_python_count(struct xp_python_status counts) {
    XP_RING_OF(xp_python.epoch);
    if (!ring)
        return;
    ring->python.displaced += counts.displaced;
    ring->python.missed_threads += counts.missed_threads;
    ring->python.cost_ns = counts.cost_ns ? counts.cost_ns : ring->python.cost_ns;
    ring->python.hit_cost_ns = counts.cost_ns ? counts.hit_cost_ns : ring->python.hit_cost_ns;
    ring->python.too_short += counts.too_short;
}
