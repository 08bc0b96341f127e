/* SPDX-License-Identifier: Apache-2.0 */
#include "core/lifeline.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const uint32_t NEVER_HELD;
const uint32_t *xp_lifeline = &NEVER_HELD;

int xp_lifeline_map(int fd) {
    if (lseek(fd, 0, SEEK_END) < (off_t)sizeof(struct xp_lifeline_page))
        return EINVAL;
    void *place = xp_lifeline == &NEVER_HELD ? NULL : (void *)xp_lifeline;
    int flags = place ? MAP_SHARED | MAP_FIXED : MAP_SHARED;
    const uint32_t *word = mmap(place, sizeof(struct xp_lifeline_page), PROT_READ, flags, fd, 0);
    if (word == MAP_FAILED)
        return errno;
    xp_store(&xp_lifeline, word, RELEASE);
    return 0;
}

void xp_lifeline_wait(int milliseconds) {
    struct timespec timeout = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    uint32_t word = xp_load(xp_lifeline, RELAXED);
    if (word & FUTEX_TID_MASK)
        syscall(SYS_futex, xp_lifeline, FUTEX_WAIT, word, &timeout, NULL, 0);
}
