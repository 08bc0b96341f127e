/* SPDX-License-Identifier: Apache-2.0 */
#include "gpu_entries.h"

#include <string.h>

#include "hash.h"
#include "text.h"

/* Each is an index into the ring's totals, plus one. */
static uint16_t total_slots[2 * XP_MOST_TOTALS];

void xp_gpu_forget_totals(void) {
    memset(total_slots, 0, sizeof(total_slots));
}

static uint32_t bucket_of(uint64_t ns) {
    int shift =
        ns >> (XP_TOTAL_BUCKET_BITS + 1) ? 63 - XP_TOTAL_BUCKET_BITS - __builtin_clzll(ns) : 0;
    uint64_t bucket = ((uint64_t)shift << XP_TOTAL_BUCKET_BITS) + (ns >> shift);
    return bucket < XP_TOTAL_BUCKETS ? (uint32_t)bucket : XP_TOTAL_BUCKETS - 1;
}

static struct xp_total *total_of(struct xp_ring *ring, struct xp_gpu_key key) {
    for (uint64_t hash = xp_gpu_hash(key); key.name; hash++) {
        uint16_t *slot = &total_slots[hash % (2 * XP_MOST_TOTALS)];
        if (!*slot) {
            uint64_t count = ring->total_count;
            if (count >= XP_MOST_TOTALS)
                break;
            ring->totals[count].key = key;
            ring->totals[count].min_ns = UINT64_MAX;
            xp_store(&ring->total_count, *slot = (uint16_t)(count + 1), RELEASE);
        }
        if (memcmp(&ring->totals[*slot - 1].key, &key, sizeof(key)) == 0)
            return &ring->totals[*slot - 1];
    }
    return NULL;
}

static void add_to_total(const struct xp_recording *recording, struct xp_gpu_key key, uint64_t ns) {
    if (!(recording->wanted & XP_WANT_TOTALS_BY_PLACE))
        key.device = key.stream = XP_NO_PLACE;
    struct xp_total *total = total_of(recording->ring, key);
    if (!total) {
        recording->ring->cuda.beyond_totals++;
        return;
    }
    total->count++;
    total->total_ns += ns;
    total->min_ns = ns < total->min_ns ? ns : total->min_ns;
    total->max_ns = ns > total->max_ns ? ns : total->max_ns;
    total->buckets[bucket_of(ns)]++;
}

void xp_write_gpu(struct xp_writer *writer, const struct xp_gpu *gpu, const char *name,
                  uint64_t start_ns, uint32_t correlation_id) {
    struct xp_ring *ring = writer->recording->ring;
    bool is_totalled = writer->recording->wanted & XP_WANT_TOTALS;
    struct xp_text text = xp_text_narrow(name && *name ? name : "(unnamed)");
    uint32_t id = xp_ring_intern(ring, text.chars, text.bytes, is_totalled);
    struct xp_gpu_key key = {gpu->kind, id, gpu->device, gpu->stream};
    if (is_totalled) {
        add_to_total(writer->recording, key, gpu->duration_ns);
        return;
    }
    uint64_t hash = xp_gpu_hash(key);
    if (id && xp_load(&ring->unwanted[hash % XP_UNWANTED_SLOTS], RELAXED) == hash)
        return;
    uint16_t flags = XP_HAS_GPU | (text.is_cut ? XP_NAME_IS_CUT : 0);
    uint32_t text_bytes = id ? 0 : text.bytes, bytes = xp_entry_bytes(flags, text_bytes);
    struct xp_entry *entry = xp_ring_reserve(writer, bytes);
    if (!entry) {
        xp_add(&ring->dropped, gpu->kind != XP_GPU_CPU_FAULT, RELAXED); /* its other end */
        return;
    }
    *entry = (struct xp_entry){XP_ENTRY_GPU, flags, text_bytes, id, 0, start_ns, correlation_id};
    memcpy(mempcpy(entry + 1, gpu, sizeof(*gpu)), text.chars, text_bytes);
    xp_ring_commit(writer, bytes);
}
