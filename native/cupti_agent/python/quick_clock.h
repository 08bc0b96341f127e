/* SPDX-License-Identifier: Apache-2.0 */
/* Reads CLOCK_MONOTONIC at less cost, for calls that come close together. Within 20 µs of a true
 * reading, the time is worked out from the processor's counter. The GIL guards the state. */
#ifndef XPROBE_AGENT_QUICK_CLOCK_H
#define XPROBE_AGENT_QUICK_CLOCK_H

#include "core/clock.h"

extern struct xp_quick_clock {
    uint64_t ticks, ns; /* of the last true reading */
    uint64_t reach;     /* in ticks; 0 until the rate is known */
    uint64_t rate;      /* nanoseconds a tick, times 2^32 */
    uint64_t last_ns;
} xp_quick_clock __attribute__((visibility("hidden")));

void xp_quick_clock_reset(void);
uint64_t xp_quick_clock_read(void);

static inline uint64_t xp_quick_now_ns(void) {
    struct xp_quick_clock *clock = &xp_quick_clock;
#ifdef __x86_64__
    uint64_t passed = clock->reach ? __builtin_ia32_rdtsc() - clock->ticks : 0;
#else
    uint64_t passed = 0;
#endif
    uint64_t ns =
        passed < clock->reach ? clock->ns + (passed * clock->rate >> 32) : xp_quick_clock_read();
    return clock->last_ns = ns > clock->last_ns ? ns : clock->last_ns + 1;
}

#endif
