/* SPDX-License-Identifier: Apache-2.0 */
/* Writes the selected ends of a GPU activity. */
#ifndef XPROBE_TAKE_GPU_H
#define XPROBE_TAKE_GPU_H

#include "../agent_state.h"

void take_gpu(struct xp_agent_drain *drain, const struct item *item);

#endif
