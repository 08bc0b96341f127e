/* SPDX-License-Identifier: Apache-2.0 */
/* Includes NVTX's types from NVIDIA's headers, and declares the functions that go into its
 * tables. */
#ifndef XPROBE_AGENT_NVTX_H
#define XPROBE_AGENT_NVTX_H

#include "core/common.h"
#include "core/text.h"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#define XP_HAS_FIELD(attributes, field)                                                            \
    ((attributes)->size >= offsetof(__typeof__(*(attributes)), field) + sizeof((attributes)->field))

typedef const nvtxEventAttributes_t *xp_attributes;

/* These record marks and ranges, and are the hot path. events.c defines them. */
void xp_nvtx_mark(nvtxDomainHandle_t domain, xp_attributes attributes);
nvtxRangeId_t xp_nvtx_start(nvtxDomainHandle_t domain, xp_attributes attributes);
void xp_nvtx_end(nvtxDomainHandle_t domain, nvtxRangeId_t id);
int xp_nvtx_record_push(uint32_t domain, xp_attributes attributes);
int xp_nvtx_record_pop(uint32_t domain);

/* callbacks.c defines these. They are indexed by NVTX's callback id, with NULL where the agent has
 * no function. */
enum { XP_NVTX_CALLBACKS = 16, XP_PAYLOAD_CALLBACKS = 8, XP_PAYLOAD_IS_ENABLED = 7 };
extern const NvtxFunctionPointer xp_nvtx_core[XP_NVTX_CALLBACKS];
extern const NvtxFunctionPointer xp_nvtx_core2[XP_NVTX_CALLBACKS];
extern const NvtxFunctionPointer xp_nvtx_payload[XP_PAYLOAD_CALLBACKS];

#endif
