/* SPDX-License-Identifier: Apache-2.0 */
/* The xprobe that launched this process or an ancestor, as XP_LAUNCH_VARIABLE describes it; or one
 * that has attached to an ancestor, and has invited its forks. */
#ifndef XPROBE_AGENT_LAUNCHER_H
#define XPROBE_AGENT_LAUNCHER_H

#include "control/sockets.h"

/* The invitation comes before the variable, for as long as xprobe holds that lifeline. */
void xp_accept_invitation(const char *address, const struct xp_lifeline_page *lifeline);
void xp_forget_invitation(void);
bool xp_is_invited(void);

/* Whether the process has more seccomp filters than xprobe, or cannot tell. One might kill it for a
 * thread or a socket, and a process cannot read its own. Ask this before the others. */
bool xp_may_be_sandboxed(void);
/* Whether there is such an xprobe, and it is still recording. */
bool xp_launcher_is_listening(void);
/* Sends a request of this type, and waits a while for xprobe's own in return. Any descriptors that
 * come with that are the caller's to close. */
bool xp_launcher_ask(uint32_t type, struct xp_request *answer, int fds[XP_REQUEST_FDS]);

#endif
