/* SPDX-License-Identifier: Apache-2.0 */
/* Calls the launcher: the xprobe that launched this process or an ancestor, as XP_LAUNCH_VARIABLE
 * describes it. An xprobe that has attached to an ancestor and invited its forks is called in the
 * same way. */
#ifndef XPROBE_AGENT_LAUNCHER_H
#define XPROBE_AGENT_LAUNCHER_H

#include "control/sockets.h"

/* Keeps the address at which forks are to call. It takes precedence over the variable for as long
 * as xprobe holds `lifeline`. */
void xp_accept_invitation(const char *address, const struct xp_lifeline_page *lifeline);
void xp_forget_invitation(void);
bool xp_is_invited(void);

/* Says whether the process has more seccomp filters than xprobe, or whether that is unknown. A
 * filter might kill the process for a thread or a socket, and a process cannot read its own
 * filters. Call this before the functions below. */
bool xp_may_be_sandboxed(void);
/* Says whether there is a launcher, and it is still recording. */
bool xp_launcher_is_listening(void);
/* Sends a request of this type, and waits a while for xprobe's request in return. The caller must
 * close any descriptors that come with it. */
bool xp_launcher_ask(uint32_t type, struct xp_request *answer, int fds[XP_REQUEST_FDS]);

#endif
