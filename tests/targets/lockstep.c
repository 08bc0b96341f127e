/* SPDX-License-Identifier: Apache-2.0 */
/* Two threads call `step` until input ends, so every collector has events before, during and after
 * any recording. Each call holds one NVTX range. */
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((noipa)) void step(void) {
    nvtxRangePushA("inside");
    usleep(1000);
    nvtxRangePop();
    __asm__ volatile(""); /* or that would be a tail call, which ends `step` first */
}

static void *repeat(void *unused) {
    for (;;)
        step();
    return unused;
}

int main(void) {
    pthread_t thread;
    for (int count = 0; count < 2; count++)
        pthread_create(&thread, NULL, repeat, NULL);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    puts("done 0");
}
