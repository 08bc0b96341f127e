/* SPDX-License-Identifier: Apache-2.0 */
#include "core/totals.h"

#include <string.h>

#include "core/hash.h"

/* This is a hash table. Each slot is an index into the ring's totals plus one, or 0 while free. */
static uint16_t total_slots[2 * XP_MOST_TOTALS];

void xp_totals_forget(void) {
    memset(total_slots, 0, sizeof(total_slots));
}

static uint32_t bucket_of(uint64_t ns) {
    int shift =
        ns >> (XP_TOTAL_BUCKET_BITS + 1) ? 63 - XP_TOTAL_BUCKET_BITS - __builtin_clzll(ns) : 0;
    uint64_t bucket = ((uint64_t)shift << XP_TOTAL_BUCKET_BITS) + (ns >> shift);
    return bucket < XP_TOTAL_BUCKETS ? (uint32_t)bucket : XP_TOTAL_BUCKETS - 1;
}

static struct xp_total *total_of(const struct xp_recording *recording, struct xp_gpu_key key) {
    struct xp_ring *ring = recording->ring;
    struct xp_total *totals = xp_totals_of(ring, recording->chunks);
    for (uint64_t hash = xp_gpu_hash(key); key.name; hash++) {
        uint16_t *slot = &total_slots[hash % (2 * XP_MOST_TOTALS)];
        if (!*slot) {
            uint64_t count = ring->total_count;
            if (count >= XP_MOST_TOTALS)
                break;
            totals[count].key = key;
            totals[count].min_ns = UINT64_MAX;
            xp_store(&ring->total_count, *slot = (uint16_t)(count + 1), RELEASE);
        }
        if (memcmp(&totals[*slot - 1].key, &key, sizeof(key)) == 0)
            return &totals[*slot - 1];
    }
    return NULL;
}

struct xp_total *xp_totals_add(const struct xp_recording *recording, struct xp_gpu_key key,
                               uint64_t ns) {
    if (key.kind < XP_GPU_KINDS && !(recording->wanted & XP_WANT_TOTALS_BY_PLACE))
        key.device = key.stream = XP_NO_PLACE;
    struct xp_total *total = total_of(recording, key);
    if (!total) {
        recording->ring->cuda.beyond_totals++;
        return NULL;
    }
    total->count++;
    total->total_ns += ns;
    total->min_ns = ns < total->min_ns ? ns : total->min_ns;
    total->max_ns = ns > total->max_ns ? ns : total->max_ns;
    total->buckets[bucket_of(ns)]++;
    return total;
}
