/* SPDX-License-Identifier: Apache-2.0 */
/* Turns the entries of Python's tasks into events. */
#ifndef XPROBE_TAKE_TASKS_H
#define XPROBE_TAKE_TASKS_H

#include "../agent_state.h"

void take_run(struct xp_agent_drain *drain, const struct item *item);
void take_await(struct xp_agent_drain *drain, const struct item *item);

#endif
