/* SPDX-License-Identifier: Apache-2.0 */
/* Reads CLOCK_MONOTONIC, the clock of every entry. */
#ifndef XPROBE_AGENT_CLOCK_H
#define XPROBE_AGENT_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline uint64_t xp_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

#endif
