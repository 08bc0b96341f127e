/* SPDX-License-Identifier: Apache-2.0 */
/* Functions that do nothing. xprobe probes them in its own process: whatever latency it then
 * measures is the cost of the probes. There is one for each kind of entry and of return. */
#include "drain.h"

#include <sys/syscall.h>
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
