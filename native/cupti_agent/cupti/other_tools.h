/* SPDX-License-Identifier: Apache-2.0 */
/* Looks for a tool that uses CUPTI without subscribing, as torch.profiler may.
 *
 * CUPTI has one set of activity kinds, one pair of buffer callbacks and one clock for the whole
 * process. Whoever sets them last has them, and no call says who that is. */
#ifndef XPROBE_AGENT_CUPTI_OTHER_TOOLS_H
#define XPROBE_AGENT_CUPTI_OTHER_TOOLS_H

#include "core/common.h"

/* Returns a bit for each activity kind that is enabled, or 0 before 13.2, which cannot list
 * them. */
uint64_t xp_enabled_kinds(void);
/* Says whether CUPTI's settings differ from a fresh one's. It changes nothing. */
bool xp_other_tool_came_first(void);
/* Says whether CUPTI's settings differ from the agent's, with `own_kinds` enabled. It changes
 * nothing. */
bool xp_other_tool_has_come(uint64_t own_kinds);
/* Says whether the agent's buffers go to another tool's callback. It flushes, in the end by force,
 * so it is for the end of a recording in which nothing else has shown such a tool. */
bool xp_other_tool_has_callbacks(void);

#endif
