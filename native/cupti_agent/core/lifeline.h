/* SPDX-License-Identifier: Apache-2.0 */
/* Lets the agent learn that a recording is over, with no thread and no system call.
 *
 * The lifeline is a robust mutex in shared memory, which xprobe holds while it records. Its first
 * word has the holder's thread id, and the kernel clears that if xprobe dies. */
#ifndef XPROBE_AGENT_LIFELINE_H
#define XPROBE_AGENT_LIFELINE_H

#include <linux/futex.h>

#include "core/common.h"

/* This points at the mutex's first word. That word is never unmapped, so any thread may read it at
 * any time. A forked child keeps it. */
extern const uint32_t *xp_lifeline __attribute__((visibility("hidden")));

static inline bool xp_lifeline_holds(void) {
    return xp_load(xp_load(&xp_lifeline, ACQUIRE), RELAXED) & FUTEX_TID_MASK;
}

/* Maps a new lifeline in place of the previous one. Returns 0 or an errno. */
int xp_lifeline_map(int fd);
/* Sleeps for `milliseconds`, or until xprobe lets go of the lifeline. */
void xp_lifeline_wait(int milliseconds);

#endif
