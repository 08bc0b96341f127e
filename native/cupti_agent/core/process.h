/* SPDX-License-Identifier: Apache-2.0 */
/* Holds what the agent knows of the process that it is in.
 *
 * The program may install a seccomp filter at any moment. So once a process has started, the agent
 * makes no system call on the program's threads to record an event. */
#ifndef XPROBE_AGENT_PROCESS_H
#define XPROBE_AGENT_PROCESS_H

#include "core/common.h"

struct xp_recording;

/* Holds the agent's state in one process. It is on a page that the kernel zeroes in a child,
 * however it was forked. A child therefore finds nothing of its parent's here, and starts anew. */
struct xp_process {
    bool is_idle; /* There is no recording, and every source has been disarmed. */
    bool is_started;
    /* The process asked xprobe for its recording. If it is a fork, its parent is in that one
     * too. */
    bool has_joined;
    /* This counts from 1 once the process is started, and is higher in each forked child. */
    uint32_t generation;
    struct xp_recording *recording;
    struct xp_recording *withdrawn; /* This recording has ended, but its ring is still mapped. */
    uint32_t pins;                  /* See xp_pin_recording. */
    uint32_t own_threads;
    uint32_t ticker_epoch; /* This is the last recording for which a ticker was started. */
    pthread_mutex_t start_lock;
    pthread_mutex_t arm_lock;
    pthread_mutex_t names_lock;
    pthread_mutex_t totals_lock;
};

/* This is NULL until xp_process_init has succeeded. */
extern struct xp_process *xp_process __attribute__((visibility("hidden")));

/* Maps xp_process, and returns 0 or an errno. xp_process_start calls `on_start` once in each
 * process. */
int xp_process_init(void (*on_start)(void));
void xp_process_start(void);

/* Returns zeroed memory that a fork zeroes again, for state that a child must not inherit. Call it
 * only at set-up. All callers together get less than a page. */
void *xp_process_state(size_t bytes);
/* Does what the kernel does at a fork, for kernels that cannot, such as gVisor's. */
void xp_process_wipe(void);

/* This is true if the user gave the program the agent, by linking it or by setting a variable. */
extern bool xp_is_preloaded __attribute__((visibility("hidden")));

/* This is held while the agent holds the loader's list lock, which a child would inherit locked. */
extern pthread_mutex_t xp_fork_guard;

#endif
