/* An old NVTX: CORE ends after the pop and lacks a slot, and there is no CORE2. */
#define NVTX_NO_IMPL
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include "target.h"

enum { SIZE = NVTX_CBID_CORE_RangePop + 1 };
static NvtxFunctionPointer slots[SIZE + 1], *table[SIZE + 1];

static int get_module(NvtxCallbackModule module, NvtxFunctionTable *out, unsigned *size) {
    for (int id = 1; id <= SIZE; id++)
        table[id] = id == NVTX_CBID_CORE_MarkW ? NULL : &slots[id];
    *out = table;
    *size = SIZE;
    return module == NVTX_CB_MODULE_CORE;
}

static const void *get_export_table(uint32_t id) {
    static const NvtxExportTableCallbacks callbacks = {sizeof(callbacks), get_module};
    return id == NVTX_ETID_CALLBACKS ? &callbacks : NULL;
}

int main(void) {
    void *tool = dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_LAZY);
    ((NvtxInitializeInjectionNvtxFunc_t)dlsym(tool, "InitializeInjectionNvtx2"))(get_export_table);
    ((int (*)(const char *))slots[NVTX_CBID_CORE_RangePushA])("short");
    ((int (*)(void))slots[NVTX_CBID_CORE_RangePop])();
    return slots[SIZE] != NULL;
}
