/* SPDX-License-Identifier: Apache-2.0 */
/* `xprobe demo` records this toy request loop, in which one look-up in 25 misses its cache and
 * sleeps. It prints "ready" when it starts, and ends when its standard input closes. The NVTX
 * ranges are for a host on which its functions cannot be probed. */
#include <nvtx3/nvToolsExt.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#define PROBED __attribute__((noinline, used, visibility("default")))

static volatile uint64_t checksum;

static inline void compute(unsigned steps) {
    for (unsigned step = 0; step < steps; step++)
        checksum = checksum * 6364136223846793005u + step;
}

PROBED void parse_request(unsigned id) {
    nvtxRangePushA(__func__);
    compute(8000 + id * 2654435761u % 24000);
    nvtxRangePop();
}

PROBED void look_up(unsigned id) {
    nvtxRangePushA(__func__);
    if (id % 25 == 0)
        nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL);
    compute(30000);
    nvtxRangePop();
}

PROBED void handle_request(unsigned id) {
    nvtxRangePushA(__func__);
    parse_request(id);
    look_up(id);
    compute(10000);
    nvtxRangePop();
}

int main(void) {
    puts("ready");
    fflush(stdout);
    struct pollfd input = {.fd = 0, .events = POLLIN};
    for (unsigned id = 1; poll(&input, 1, 1) <= 0; id++)
        handle_request(id);
    return 0;
}
