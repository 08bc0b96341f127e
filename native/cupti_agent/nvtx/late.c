/* SPDX-License-Identifier: Apache-2.0 */
/* Puts the agent's callbacks into the slots of a table that NVTX has already set up. Every NVTX
 * call reads its slot anew, so filling the slots is enough. xprobe finds the candidates in the
 * image's file. The agent writes only where memory has the whole layout of a table. */
#include "nvtx/late.h"

#include <link.h>

#include "core/process.h"
#include "nvtx/declarations.h"
#include "nvtx/nvtx.h"
#include "nvtx/package.h"

/* These are offsets into nvtxGlobals_v3, in words. Each module's table points at that module's
 * slots. */
enum {
    STATE = 0,
    CALLBACKS_SIZE = 1,
    VERSION_SIZE = 3,
    VERSION = 4,
    CORE_SLOTS = 5, /* less one, as callback ids start at 1 */
    CORE_TABLE = 70,
    CORE2_TABLE = 121,
    GLOBALS_WORDS = 146,
};
enum { CORE_FRESH = 0, CORE_DONE = 2 };
enum { PAYLOAD_FRESH = 0, PAYLOAD_DISABLED = 1, PAYLOAD_LOADED = 3, PAYLOAD_TOOL_DECLINED = 4 };

struct adoption {
    uintptr_t *words;
    size_t word_count;
    uintptr_t replaces;
    uint32_t (*adopt)(uintptr_t *words, uintptr_t replaces);
    uint32_t status;
};

static bool has_core_layout(const uintptr_t *words) {
    if (words[CALLBACKS_SIZE] != sizeof(NvtxExportTableCallbacks) ||
        words[VERSION_SIZE] != sizeof(NvtxExportTableVersionInfo) || (uint32_t)words[VERSION] != 3)
        return false;
    for (int id = 1; id < XP_NVTX_CALLBACKS; id++) {
        uintptr_t core2_slot = words[CORE2_TABLE + id];
        if (words[CORE_TABLE + id] != (uintptr_t)&words[CORE_SLOTS + id] ||
            core2_slot <= (uintptr_t)&words[CORE_SLOTS] ||
            core2_slot >= (uintptr_t)&words[CORE_TABLE])
            return false;
    }
    return true;
}

static uint32_t adopt_core(uintptr_t *words, uintptr_t replaces) {
    if (!has_core_layout(words))
        return XP_STATUS_NO_TABLE;
    uint32_t state = xp_load((uint32_t *)&words[STATE], ACQUIRE);
    if (state != CORE_DONE)
        return state == CORE_FRESH ? XP_STATUS_FRESH : XP_STATUS_STARTING;
    uintptr_t first = xp_load(&words[CORE_SLOTS + 1], RELAXED);
    if (first == (uintptr_t)xp_nvtx_core[1])
        return XP_STATUS_ALREADY_OURS;
    bool is_other_agents = replaces && first == replaces;
    for (int word = CORE_SLOTS + 1; word < CORE_TABLE && !is_other_agents; word++)
        if (xp_load(&words[word], RELAXED))
            return XP_STATUS_FOREIGN;
    xp_declare_lateness();
    /* Fill the slots backwards, so that no range can open before the agent would see it close. */
    for (int id = XP_NVTX_CALLBACKS - 1; id > 0; id--) {
        xp_store((NvtxFunctionPointer *)words[CORE2_TABLE + id], xp_nvtx_core2[id], RELEASE);
        xp_store((NvtxFunctionPointer *)words[CORE_TABLE + id], xp_nvtx_core[id], RELEASE);
    }
    return XP_STATUS_DONE;
}

static uint32_t adopt_payload(uintptr_t *words, uintptr_t replaces) {
    uintptr_t state = xp_load(&words[STATE], ACQUIRE), *slots = words + 1;
    if (state != PAYLOAD_LOADED && state != PAYLOAD_TOOL_DECLINED)
        return state == PAYLOAD_FRESH ? XP_STATUS_FRESH : XP_STATUS_FOREIGN;
    if (slots[XP_PAYLOAD_IS_ENABLED] == (uintptr_t)xp_nvtx_payload[XP_PAYLOAD_IS_ENABLED])
        return XP_STATUS_ALREADY_OURS;
    bool is_other_agents = replaces && slots[XP_PAYLOAD_IS_ENABLED] == replaces;
    for (int id = 0; id < XP_PAYLOAD_CALLBACKS && !is_other_agents; id++)
        if (slots[id] != PAYLOAD_DISABLED)
            return XP_STATUS_FOREIGN;
    for (int id = XP_PAYLOAD_CALLBACKS - 1; id >= 0; id--)
        if (xp_nvtx_payload[id])
            xp_store(&slots[id], (uintptr_t)xp_nvtx_payload[id], RELEASE);
    return XP_STATUS_DONE;
}

/* Adopts the table if it lies in this image's writable memory. dl_iterate_phdr calls this, so no
 * image is unloaded meanwhile. */
static int adopt_if_inside(struct dl_phdr_info *image, size_t size, void *argument) {
    (void)size;
    struct adoption *adoption = argument;
    uintptr_t start = (uintptr_t)adoption->words,
              end = start + adoption->word_count * sizeof(start);
    bool is_writable = false;
    for (int index = 0; index < image->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &image->dlpi_phdr[index];
        uintptr_t first = image->dlpi_addr + segment->p_vaddr, last = first + segment->p_memsz;
        if (segment->p_type == PT_GNU_RELRO && start < last && end > first)
            return 1;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_W)
            is_writable |= first <= start && start < end && end <= last;
    }
    if (is_writable)
        adoption->status = adoption->adopt(adoption->words, adoption->replaces);
    return is_writable;
}

static uint32_t adopt(struct adoption adoption) {
    adoption.status = XP_STATUS_NO_TABLE;
    if ((uintptr_t)adoption.words % sizeof(uintptr_t))
        return adoption.status;
    xp_package_note_image(adoption.words);
    XP_HOLD(&xp_fork_guard);
    dl_iterate_phdr(adopt_if_inside, &adoption);
    return adoption.status;
}

uint32_t xp_nvtx_adopt_core(uint64_t address, uint64_t replaces) {
    return adopt((struct adoption){.words = (uintptr_t *)address,
                                   .word_count = GLOBALS_WORDS,
                                   .replaces = replaces,
                                   .adopt = adopt_core});
}

uint32_t xp_nvtx_adopt_payload(uint64_t address, uint64_t replaces) {
    return adopt((struct adoption){.words = (uintptr_t *)address,
                                   .word_count = 1 + XP_PAYLOAD_CALLBACKS,
                                   .replaces = replaces,
                                   .adopt = adopt_payload});
}
