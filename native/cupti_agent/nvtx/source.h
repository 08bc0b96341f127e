/* SPDX-License-Identifier: Apache-2.0 */
/* Makes NVTX a source of events. */
#ifndef XPROBE_AGENT_NVTX_SOURCE_H
#define XPROBE_AGENT_NVTX_SOURCE_H

#include "core/source.h"

extern const struct xp_source xp_nvtx_source;

#endif
