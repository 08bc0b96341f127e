/* A library with NVTX tables of its own, and data that only looks like them. */
#include <nvtx3/nvToolsExt.h>

unsigned long look_alike[146] = {0, 16, 0, 24, 3};

__attribute__((constructor)) static void pretend(void) {
    look_alike[0] = 2;
}

/* Returns 0 if the look-alike is untouched. */
long plugin_ranges(long count) {
    static nvtxDomainHandle_t domain;
    static int calls;
    nvtxEventAttributes_t attributes = {
        .size = sizeof(attributes), .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = NAME};
    if (!calls++)
        domain = nvtxDomainCreateA("plugin");
    for (long index = 0; index < count; index++) {
        nvtxDomainRangePushEx(domain, &attributes);
        nvtxDomainRangePop(domain);
    }
    unsigned long written = 0;
    for (int word = 5; word < 146; word++)
        written |= look_alike[word];
    return written != 0;
}
