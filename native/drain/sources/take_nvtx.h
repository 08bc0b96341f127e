/* SPDX-License-Identifier: Apache-2.0 */
/* Pairs the ends of NVTX ranges, and writes the ranges and marks that are selected. */
#ifndef XPROBE_TAKE_NVTX_H
#define XPROBE_TAKE_NVTX_H

#include "../agent_state.h"

void take_nvtx(struct xp_agent_drain *drain, struct item *item);
/* Looks again for the start of the first end in `drain->retried`. An end gets two such tries. */
void retry_early_end(struct xp_agent_drain *drain);

#endif
