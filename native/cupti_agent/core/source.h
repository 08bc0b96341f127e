/* SPDX-License-Identifier: Apache-2.0 */
/* Defines a source of events, such as NVTX. The core knows sources only through these operations.
 *
 * To add a source:
 * 1. Give it a folder, with a `struct xp_source` and its own state.
 * 2. List it in agent.c, with any entry point by which its runtime loads the agent.
 * 3. Add its xp_wanted bit, requests and entries to protocol.h, and raise XP_AGENT_VERSION. If it
 *    works in a forked child, add the bit to after_fork_in_child in control/start.c.
 * 4. Write its events between xp_enter and xp_leave. src/xprobe/agent/event_templates.py has the
 *    steps by which they become lines of the capture.
 * 5. Write its half in xprobe. src/xprobe/collectors/injected/sources/base.py has the steps. */
#ifndef XPROBE_AGENT_SOURCE_H
#define XPROBE_AGENT_SOURCE_H

#include "core/ring.h"

enum { XP_NO_TICK = -1 };

/* Any member but `arm` and `disarm` may be NULL. */
struct xp_source {
    /* Sets the source up, once, as the agent is set up. A source takes its xp_process_state
     * here. */
    void (*init)(void);
    void (*arm)(const struct xp_recording *recording);
    /* Undoes what `arm` and `handle_request` did, and returns whether the source is done with the
     * ring. If it is not, it is called again. It is also called when nothing was armed.
     *
     * `may_wait` is true only on one of the agent's own threads. Otherwise the caller is whichever
     * thread of the program first noticed the end, which may be inside malloc or under a seccomp
     * filter. Nothing may then be allocated, and no system call made. */
    bool (*disarm)(bool may_wait);
    /* Does periodic work, for a source that has called xp_ticker_start. Returns the milliseconds
     * until the next call, or XP_NO_TICK. */
    int (*tick)(void);
    /* Runs in a child inside fork, where no other library can be assumed to work yet. The child may
     * have joined its parent's recording by then. */
    void (*after_fork)(void);
    /* Answers a request of xprobe's in `reply`. Returns false for one that is another source's. */
    bool (*handle_request)(const struct xp_request *request, struct xp_reply *reply);
};

/* This lists the sources, and ends with NULL. It is set before any source is called. */
extern const struct xp_source *const *xp_sources __attribute__((visibility("hidden")));

#define XP_FOR_EACH_SOURCE(source)                                                                 \
    for (const struct xp_source *const *next = xp_sources, *source; (source = *next); next++)

/* Fills in a reply from 0 or an errno. */
static inline void xp_reply_with(struct xp_reply *reply, int error) {
    reply->status = error ? XP_STATUS_FAILED : XP_STATUS_DONE;
    reply->detail = (uint64_t)error;
}

#endif
