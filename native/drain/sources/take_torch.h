/* SPDX-License-Identifier: Apache-2.0 */
/* Turns the entries of the agent's PyTorch source into events. */
#ifndef XPROBE_TAKE_TORCH_H
#define XPROBE_TAKE_TORCH_H

#include "../agent_state.h"

void take_torch(struct xp_agent_drain *drain, const struct item *item);

#endif
