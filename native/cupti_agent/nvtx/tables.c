/* SPDX-License-Identifier: Apache-2.0 */
#include "nvtx/tables.h"

#include <dlfcn.h>

#include "core/registry.h"
#include "nvtx/declarations.h"
#include "nvtx/package.h"

enum { PAYLOAD_MODULE = 2, PAYLOAD_MAJOR_VERSION = 1 };

/* Puts the callbacks into one module's table, and returns how many of them found no slot. */
static unsigned fill_module(const NvtxExportTableCallbacks *exports, NvtxCallbackModule module,
                            const NvtxFunctionPointer *callbacks) {
    NvtxFunctionTable table = NULL;
    unsigned size = 0, missing = 0;
    if (!exports || exports->struct_size < sizeof(*exports) || !exports->GetModuleFunctionTable ||
        !exports->GetModuleFunctionTable(module, &table, &size) || !table)
        size = 0;
    for (unsigned id = 1; id < XP_NVTX_CALLBACKS; id++) {
        if (id < size && table[id])
            xp_store(table[id], callbacks[id], RELEASE);
        else
            missing++;
    }
    return missing;
}

static void report_partial_table(const void *inside_image, unsigned missing) {
    Dl_info image;
    uint32_t name =
        xp_registry_add(xp_text_narrow(dladdr(inside_image, &image) ? image.dli_fname : NULL));
    xp_declare(
        (struct xp_declaration){.type = XP_ENTRY_PARTIAL_TABLE, .name = name, .id = missing});
}

void xp_nvtx_fill_core(NvtxGetExportTableFunc_t get_export_table) {
    XP_KEEP_ERRNO;
    const NvtxExportTableVersionInfo *version = get_export_table(NVTX_ETID_VERSIONINFO);
    if (version && version->struct_size >= sizeof(*version) && version->SetInjectionNvtxVersion)
        version->SetInjectionNvtxVersion(NVTX_VERSION);
    const NvtxExportTableCallbacks *exports = get_export_table(NVTX_ETID_CALLBACKS);
    xp_package_note_image(exports);
    unsigned missing = fill_module(exports, NVTX_CB_MODULE_CORE, xp_nvtx_core) +
                       fill_module(exports, NVTX_CB_MODULE_CORE2, xp_nvtx_core2);
    if (missing)
        report_partial_table((const void *)get_export_table, missing);
}

bool xp_nvtx_fill_extension(const nvtxExtModuleInfo_t *module) {
    XP_KEEP_ERRNO;
    if (!module || module->structSize < offsetof(nvtxExtModuleInfo_t, getExportFunction) ||
        module->moduleId != PAYLOAD_MODULE || module->compatId >> 8 != PAYLOAD_MAJOR_VERSION ||
        !module->segmentsCount)
        return false;
    const nvtxExtModuleSegment_t *segment = module->segments;
    xp_package_note_image(segment->functionSlots);
    for (size_t id = 0; id < XP_PAYLOAD_CALLBACKS && id < segment->slotCount; id++)
        if (xp_nvtx_payload[id])
            xp_store(&segment->functionSlots[id], (intptr_t)xp_nvtx_payload[id], RELEASE);
    return true;
}
