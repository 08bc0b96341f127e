/* SPDX-License-Identifier: Apache-2.0 */
/* Briefly keeps signal handlers and cancellation away from a thread. This makes system calls. */
#ifndef XPROBE_AGENT_INTERRUPTIONS_H
#define XPROBE_AGENT_INTERRUPTIONS_H

#include "core/common.h"

struct xp_interruptions {
    uint64_t signal_mask;
    int cancel_state;
};
struct xp_interruptions xp_block_interruptions(void);
void xp_allow_interruptions(const struct xp_interruptions *before);

/* To the end of its block, no signal handler runs on this thread, and it cannot be cancelled. */
#define XP_UNINTERRUPTED                                                                           \
    __attribute__((cleanup(xp_allow_interruptions))) const struct xp_interruptions interruptions = \
        xp_block_interruptions()

#endif
