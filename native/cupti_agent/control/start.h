/* SPDX-License-Identifier: Apache-2.0 */
/* Starts the agent in a process, and in that process's forked children. */
#ifndef XPROBE_AGENT_START_H
#define XPROBE_AGENT_START_H

#include "core/source.h"

/* Starts the agent for a runtime that has loaded it because a variable names it, and joins the
 * recording of any xprobe that launched the process. Returns false if the agent cannot work
 * here. */
bool xp_start_invited(const struct xp_source *const *sources);
/* Starts the agent, and listens `patience_ms` for an xprobe that attaches. Returns 0 or an
 * errno. */
int xp_start_listening(const struct xp_source *const *sources, int patience_ms);

#endif
