/* SPDX-License-Identifier: Apache-2.0 */
/* Starts and counts the agent's own threads. Everything here makes system calls. */
#ifndef XPROBE_AGENT_OWN_THREADS_H
#define XPROBE_AGENT_OWN_THREADS_H

#include "core/common.h"

/* Starts a detached thread with every signal blocked. Returns 0 or an errno. */
int xp_spawn(void *(*body)(void *), void *argument);
/* These two enclose the work of a thread that may stay a while. The thread gets the name by which
 * xprobe leaves it out of recordings. */
void xp_own_thread_begin(void);
void xp_own_thread_end(void);
/* Says whether only the agent's threads are left. They must then leave too, or the process would
 * never end. */
bool xp_program_has_left(void);
void xp_sleep_briefly(void);

#endif
