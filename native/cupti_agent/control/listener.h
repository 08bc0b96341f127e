/* SPDX-License-Identifier: Apache-2.0 */
/* Runs the thread that answers an xprobe that attaches. The thread leaves as soon as xprobe has
 * hung up, unless the agent is preloaded. */
#ifndef XPROBE_AGENT_LISTENER_H
#define XPROBE_AGENT_LISTENER_H

#include "core/common.h"

void xp_listener_init(void);
/* Starts the thread, which waits `patience_ms` for a call. Returns 0 once it listens, or an
 * errno. */
int xp_listener_start(int patience_ms);
/* Makes the thread stop waiting for a call, and waits a while for it to leave. */
void xp_listener_dismiss(void);
/* Closes the sockets, as a child must with those of its parent. */
void xp_listener_forget(void);

#endif
