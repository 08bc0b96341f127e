/* Two GPUs, of which the second is in use by the process STAND_IN_PID. */
#include <stdio.h>
#include <stdlib.h>

struct process {
    unsigned pid;
    unsigned long long memory;
    unsigned instance, compute_instance;
};

int nvmlInitWithFlags(unsigned flags) {
    return 0;
}

int nvmlShutdown(void) {
    return 0;
}

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    return !snprintf(text, size, "0.0");
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    return !(*count = 2);
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) {
    return !(*device = index + 1);
}

int nvmlDeviceGetName(long device, char *text, unsigned size) {
    return !snprintf(text, size, "Stand-in %ld", device - 1);
}

int nvmlDeviceGetUUID(long device, char *text, unsigned size) {
    return !snprintf(text, size, "GPU-%ld", device - 1);
}

int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count,
                                            struct process *processes) {
    enum { INSUFFICIENT_SIZE = 7 };
    *count = device == 2;
    if (*count && processes)
        *processes = (struct process){atoi(getenv("STAND_IN_PID")), 1237};
    return *count && !processes ? INSUFFICIENT_SIZE : 0;
}
