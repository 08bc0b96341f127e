/* SPDX-License-Identifier: Apache-2.0 */
#include "cupti/gpu_entries.h"

#include <string.h>

#include "core/hash.h"
#include "core/process.h"
#include "core/text.h"
#include "core/totals.h"

void xp_write_gpu(struct xp_writer *writer, const struct xp_gpu *gpu, const char *name,
                  uint64_t start_ns, uint32_t correlation_id) {
    struct xp_ring *ring = writer->recording->ring;
    bool is_totalled = writer->recording->wanted & XP_WANT_TOTALS;
    struct xp_text text = xp_text_narrow(name && *name ? name : "(unnamed)");
    uint32_t id = xp_ring_intern(ring, text.chars, text.bytes, is_totalled);
    struct xp_gpu_key key = {gpu->kind, id, gpu->device, gpu->stream};
    if (is_totalled) {
        XP_HOLD(&xp_process->totals_lock);
        xp_totals_add(writer->recording, key, gpu->duration_ns);
        return;
    }
    uint64_t hash = xp_gpu_hash(key);
    if (id && xp_load(&ring->unwanted[hash % XP_UNWANTED_SLOTS], RELAXED) == hash)
        return;
    uint16_t flags = XP_HAS_GPU | (text.is_cut ? XP_NAME_IS_CUT : 0);
    uint32_t text_bytes = id ? 0 : text.bytes, bytes = xp_entry_bytes(flags, text_bytes);
    struct xp_entry *entry = xp_ring_reserve(writer, bytes);
    if (!entry) {
        /* xp_ring_reserve has counted one drop, but a span would have been two events. */
        xp_add(&ring->dropped, gpu->kind != XP_GPU_CPU_FAULT, RELAXED);
        return;
    }
    *entry = (struct xp_entry){XP_ENTRY_GPU, flags, text_bytes, id, 0, start_ns, correlation_id};
    memcpy(mempcpy(entry + 1, gpu, sizeof(*gpu)), text.chars, text_bytes);
    xp_ring_commit(writer, bytes);
}
