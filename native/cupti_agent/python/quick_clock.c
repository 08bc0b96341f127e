/* SPDX-License-Identifier: Apache-2.0 */
#include "python/quick_clock.h"

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The counter's rate is measured afresh over each baseline of such a length, and so follows NTP. */
enum { REACH_NS = 20000, SHORTEST_BASELINE_NS = 2000000, LONGEST_BASELINE_NS = 1000000000 };
/* A reading that took longer was interrupted. */
enum { WIDEST_TICKS = 500 };

struct xp_quick_clock xp_quick_clock;
static bool uses_counter;

/* Forgets the last reading, and decides whether to use the processor's counter. The counter is used
 * only where the kernel's own clock runs on it, since only there is it known to be steady. */
void xp_quick_clock_reset(void) {
    static const char path[] = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    char name[8] = "";
    long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    uses_counter =
        fd >= 0 && syscall(SYS_read, fd, name, sizeof(name) - 1) > 0 && strcmp(name, "tsc\n") == 0;
    if (fd >= 0)
        syscall(SYS_close, fd);
    xp_quick_clock = (struct xp_quick_clock){0};
}

uint64_t xp_quick_clock_read(void) {
#ifdef __x86_64__
    static uint64_t base_ticks, base_ns;
    struct xp_quick_clock *clock = &xp_quick_clock;
    if (uses_counter) {
        uint64_t before = __builtin_ia32_rdtsc(), ns = xp_now_ns(), ticks = __builtin_ia32_rdtsc();
        if (ticks - before > WIDEST_TICKS)
            return ns;
        clock->ticks = before + (ticks - before) / 2, clock->ns = ns;
        uint64_t baseline_ns = ns - base_ns;
        if (baseline_ns >= SHORTEST_BASELINE_NS) {
            if (baseline_ns <= LONGEST_BASELINE_NS && clock->ticks > base_ticks)
                clock->rate = (baseline_ns << 32) / (clock->ticks - base_ticks);
            clock->reach = clock->rate ? ((uint64_t)REACH_NS << 32) / clock->rate : 0;
            base_ticks = clock->ticks, base_ns = ns;
        }
        return ns;
    }
#endif
    return xp_now_ns();
}
