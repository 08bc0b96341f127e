/* SPDX-License-Identifier: Apache-2.0 */
/* Sums up durations in the ring, in place of writing entries. */
#ifndef XPROBE_AGENT_TOTALS_H
#define XPROBE_AGENT_TOTALS_H

#include "core/ring.h"

/* Forgets the previous recording's totals. Call it before a new recording is published. */
void xp_totals_forget(void);
/* Adds a duration to a key's total and returns that, or NULL if there is no room for it. The caller
 * holds totals_lock. */
struct xp_total *xp_totals_add(const struct xp_recording *recording, struct xp_gpu_key key,
                               uint64_t ns);

#endif
