/* SPDX-License-Identifier: Apache-2.0 */
/* Arms and disarms the agent, and lets a thread enter the recording. */
#ifndef XPROBE_AGENT_RECORDING_H
#define XPROBE_AGENT_RECORDING_H

#include "core/lifeline.h"
#include "core/thread_state.h"

/* Maps the ring and the lifeline of an XP_REQUEST_ARM, and arms every source. The descriptors stay
 * the caller's. Returns 0 or an errno. */
int xp_recording_arm(const struct xp_request *request, const int fds[XP_REQUEST_FDS]);
/* Disarms every source and unmaps the ring, unless the recording still goes on. Without `may_wait`
 * it does what it can at once, and leaves the rest to the next call. */
void xp_recording_finish(bool may_wait);
/* Says whether xprobe has seen the process add a seccomp filter during this recording. */
bool xp_recording_saw_sandbox(void);

static inline bool xp_is_recording(void) {
    return xp_load(&xp_process->recording, ACQUIRE) && xp_lifeline_holds();
}

/* Starts a process that was just forked, or finishes a recording that has ended. Returns whether
 * there is a recording after that. */
bool xp_recording_refresh(void);

/* Returns the thread's writer, which is safe to use until xp_leave, or NULL if nothing is to be
 * written. */
static inline struct xp_writer *xp_enter(struct xp_thread *thread) {
    if (!XP_LIKELY(xp_is_recording()) && !xp_recording_refresh())
        return NULL;
    return xp_enter_ring(thread);
}

#endif
