/* SPDX-License-Identifier: Apache-2.0 */
/* Durations that are summed in the ring, in place of entries. */
#ifndef XPROBE_AGENT_TOTALS_H
#define XPROBE_AGENT_TOTALS_H

#include "core/ring.h"

/* Before a recording is published. */
void xp_totals_forget(void);
/* The caller holds totals_lock. Returns the total, or NULL if there is no room for it. */
struct xp_total *xp_totals_add(const struct xp_recording *recording, struct xp_gpu_key key,
                               uint64_t ns);

#endif
