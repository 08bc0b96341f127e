/* SPDX-License-Identifier: Apache-2.0 */
/* Holds what the agent knows of CUPTI in this process. */
#ifndef XPROBE_AGENT_CUPTI_STATE_H
#define XPROBE_AGENT_CUPTI_STATE_H

#include "core/process.h"

/* Holds the buffers of cupti/pool.c. */
struct xp_pool {
    pthread_mutex_t lock; /* no other is taken while it is held */
    struct xp_buffer *lent, *spare;
    uint32_t session; /* counts from 1 */
    uint32_t lent_count, spare_count, traffic;
    bool is_started, was_overdrawn;
};

/* Holds the state of CUPTI. A fork wipes it, so a child finds the locks free and never calls
 * CUPTI. */
struct xp_cuda_context {
    /* This is held around CUPTI's life cycle, and guards the members below it. */
    pthread_mutex_t lock;
    const struct xp_recording *recording;
    bool is_subscribed, is_collecting, is_exiting;
    bool was_opened, was_displaced;
    /* This is held while a buffer is converted, which a flush does while `lock` is held. */
    pthread_mutex_t conversion_lock;
    bool is_converting;
    uint32_t sessions;
    struct xp_pool pool;
};

extern struct xp_cuda_context *xp_cuda __attribute__((visibility("hidden")));

#endif
