/* SPDX-License-Identifier: Apache-2.0 */
#include "core/interruptions.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Blocks signals and disables cancellation, and returns the earlier settings. The raw system call
 * also blocks glibc's signal for cancellation. glibc's signal for setuid must get through, or a
 * thread that calls setuid would wait for this one. */
struct xp_interruptions xp_block_interruptions(void) {
    uint64_t all_but_setuid = ~(UINT64_C(1) << 32);
    struct xp_interruptions before;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all_but_setuid, &before.signal_mask, sizeof(uint64_t));
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before.cancel_state);
    return before;
}

void xp_allow_interruptions(const struct xp_interruptions *before) {
    pthread_setcancelstate(before->cancel_state, NULL);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before->signal_mask, NULL, sizeof(uint64_t));
}
