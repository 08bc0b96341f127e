/* The native half of soak_app.py: one of each event, with a kernel on the stand-in GPU. */
#include <nvtx3/nvToolsExt.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stand_in.h"

__attribute__((noipa)) uint32_t soak_work(uint32_t value, uint32_t stall_us) {
    if (stall_us)
        usleep(stall_us);
    return value * 2654435761u ^ value >> 7;
}

uint32_t soak_step(uint32_t value, uint32_t stall_us) {
    static uint32_t last_id;
    nvtxRangePushA("step");
    value = soak_work(value, stall_us);
    syscall(SYS_getppid);
    uint64_t now = stand_in_now();
    Kernel kernel = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .start = now, .end = now + 1000,
                     .correlationId = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED),
                     .name = "soak_kernel"};
    stand_in_emit(&kernel, 0);
    nvtxRangePop();
    return value;
}

void soak_start(void) {
    cuInit(0);
}
