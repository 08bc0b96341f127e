/* SPDX-License-Identifier: Apache-2.0 */
/* Writes a GPU activity to the ring, or adds it to a total. The caller holds conversion_lock. */
#ifndef XPROBE_AGENT_GPU_ENTRIES_H
#define XPROBE_AGENT_GPU_ENTRIES_H

#include "core/ring.h"

void xp_write_gpu(struct xp_writer *writer, const struct xp_gpu *gpu, const char *name,
                  uint64_t start_ns, uint32_t correlation_id);

#endif
