/* SPDX-License-Identifier: Apache-2.0 */
/* Sets NVTX_INJECTION64_PATH, by which an image that starts using NVTX later finds the agent. */
#ifndef XPROBE_AGENT_ENVIRONMENT_H
#define XPROBE_AGENT_ENVIRONMENT_H

#include "core/common.h"

/* Sets the variable, unless it is set already. Returns an xp_offer. */
uint32_t xp_environment_offer(void);
/* Removes the variable, if xp_environment_offer set it. It allocates nothing. */
void xp_environment_withdraw(void);

#endif
