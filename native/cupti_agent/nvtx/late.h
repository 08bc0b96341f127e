/* SPDX-License-Identifier: Apache-2.0 */
/* Takes over the tables of an image whose NVTX started with no tool, or with an agent of another
 * version that is dormant. */
#ifndef XPROBE_AGENT_NVTX_LATE_H
#define XPROBE_AGENT_NVTX_LATE_H

#include "core/common.h"

/* These two take over an image's core table and its payload table. Each takes the members of an
 * xp_request, and returns an xp_status. */
uint32_t xp_nvtx_adopt_core(uint64_t address, uint64_t replaces);
uint32_t xp_nvtx_adopt_payload(uint64_t address, uint64_t replaces);

#endif
