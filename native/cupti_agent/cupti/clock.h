/* SPDX-License-Identifier: Apache-2.0 */
/* Converts times from CUPTI's clock to CLOCK_MONOTONIC, by reading the two together. The caller
 * holds conversion_lock. */
#ifndef XPROBE_AGENT_CUPTI_CLOCK_H
#define XPROBE_AGENT_CUPTI_CLOCK_H

#include "core/common.h"

void xp_clock_start(struct xp_cuda_status *status);
/* Reads both clocks again, to follow a drift and to notice a step. */
void xp_clock_update(struct xp_cuda_status *status);
/* Converts a time in place. Returns false, and leaves it, if the clocks cannot be shown to be
 * aligned. */
bool xp_clock_convert(uint64_t *ns);
bool xp_clock_is_before_start(uint64_t ns);
/* Says whether a jump of the clock may be part of this span. */
bool xp_clock_jumps_within(uint64_t start_ns, uint64_t end_ns);
/* Says whether a record's time may come from another tool's clock: it is far off, or CUPTI's clock
 * has stopped counting nanoseconds. */
bool xp_clock_is_foreign_time(uint64_t ns);

/* These two say whether a tool has given CUPTI a clock of its own. torch.profiler's clock counts
 * the CPU's cycles, and stays after the profiler has stopped. Neither needs a lock. The second
 * takes up to a millisecond. */
bool xp_clock_is_foreign(void);
bool xp_clock_has_foreign_rate(void);
/* Says whether xp_clock_update has found that CUPTI's clock has stopped counting nanoseconds. */
bool xp_clock_has_changed_rate(void);

#endif
