/* SPDX-License-Identifier: Apache-2.0 */
/* A source of events, such as NVTX. The core knows sources only through this table of operations.
 *
 * To add one:
 * 1. Give it a folder, with a `struct xp_source` and its own state.
 * 2. List it in agent.c, with any entry point by which its runtime loads the agent.
 * 3. Add its xp_wanted bit, requests and entries to protocol.h, and raise XP_AGENT_VERSION.
 * 4. Write its events between xp_enter and xp_leave, and teach native/drain to read them. */
#ifndef XPROBE_AGENT_SOURCE_H
#define XPROBE_AGENT_SOURCE_H

#include "core/ring.h"

enum { XP_NO_TICK = -1 };

/* Any member but `arm` and `disarm` may be NULL. */
struct xp_source {
    /* Called once, as the agent is set up. A source takes its xp_process_state here. */
    void (*init)(void);
    void (*arm)(const struct xp_recording *recording);
    /* Undoes what `arm` and `obey` did, and returns whether the source is done with the ring. If
     * it is not, it is asked again. It is also called when nothing was armed.
     *
     * Only on one of the agent's own threads `may_wait` is true. Otherwise the caller is whichever
     * thread of the program first noticed the end, which may be inside malloc or under a seccomp
     * filter. Nothing may then be allocated, and no system call made. */
    bool (*disarm)(bool may_wait);
    /* Does periodic work, for a source that has called xp_ticker_start. Returns the milliseconds
     * until the next call, or XP_NO_TICK. */
    int (*tick)(void);
    /* Called in a child inside fork, where no other library can be assumed to work yet. The child
     * may have joined its parent's recording by then. */
    void (*after_fork)(void);
    /* Answers a request of xprobe's in `reply`. Returns false for one that is another source's. */
    bool (*obey)(const struct xp_request *request, struct xp_reply *reply);
};

/* The list ends with NULL. It is set before any source is called. */
extern const struct xp_source *const *xp_sources __attribute__((visibility("hidden")));

#define XP_FOR_EACH_SOURCE(source)                                                                 \
    for (const struct xp_source *const *next = xp_sources, *source; (source = *next); next++)

/* Makes a reply of 0 or an error number. */
static inline void xp_reply_with(struct xp_reply *reply, int error) {
    reply->status = error ? XP_STATUS_FAILED : XP_STATUS_DONE;
    reply->detail = (uint64_t)error;
}

#endif
