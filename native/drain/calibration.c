/* SPDX-License-Identifier: Apache-2.0 */
/* Defines functions that do nothing. xprobe probes them in its own process: whatever latency it
 * then measures is the cost of the probes. There is one for each kind of entry and of return. */
#include "ebpf_drain.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if defined(__x86_64__)
#define EMULATED "push %rbp; pop %rbp; ret"
#define STEPPED "mov %edi, %eax; ret"
#elif defined(__aarch64__)
#define EMULATED "adr x0, .; ret"
#define STEPPED "mov x0, x1; ret"
#endif

#define EMPTY_FUNCTION(name, body)                                                                 \
    XP_EXPORT void name(void);                                                                     \
    __asm__(".pushsection .text; .balign 16; .globl " #name "; .type " #name ", %function\n" #name \
            ": " body "; .size " #name ", . - " #name "; .popsection")

EMPTY_FUNCTION(xp_empty_emulated_uretprobe, EMULATED);
EMPTY_FUNCTION(xp_empty_emulated_exit_sites, EMULATED);
EMPTY_FUNCTION(xp_empty_stepped_uretprobe, STEPPED);
EMPTY_FUNCTION(xp_empty_stepped_exit_sites, STEPPED);

void xp_calibration_run(int rounds) {
    for (int round = 0; round < rounds; round++) {
        xp_empty_emulated_uretprobe();
        xp_empty_emulated_exit_sites();
        xp_empty_stepped_uretprobe();
        xp_empty_stepped_exit_sites();
    }
    for (int round = 0; round < rounds; round++)
        syscall(SYS_getpid);
}

static __u64 now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (__u64)now.tv_sec * 1000000000 + (__u64)now.tv_nsec;
}

__u64 xp_calibration_getpid_ns(void) {
    enum { ROUNDS = 8, CALLS = 16 };
    __u64 least_ns = ~0ull;
    for (int round = 0; round < ROUNDS; round++) {
        __u64 start_ns = now_ns();
        for (int call = 0; call < CALLS; call++)
            syscall(SYS_getpid);
        __u64 ns = now_ns() - start_ns;
        least_ns = ns < least_ns ? ns : least_ns;
    }
    return least_ns / CALLS;
}
