/* SPDX-License-Identifier: Apache-2.0 */
#include "core/ring.h"

#include <string.h>

#include "core/hash.h"

/* A chunk passes from one thread to the next by way of xprobe, where the sanitizer cannot see. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#else
#define __tsan_acquire(address) (void)0
#define __tsan_release(address) (void)0
#endif

enum { LONGEST_INTERNED = 4096 };

void xp_ring_close_chunk(struct xp_writer *writer) {
    __tsan_release(&writer->recording->ring->names);
    if (writer->chunk)
        xp_store(&writer->chunk->is_closed, 1, RELEASE);
    writer->chunk = NULL;
    writer->used = writer->capacity = 0;
}

/* Marks `length` chunks in a row as taken, and returns the first, or -1. */
static int64_t take_run(const struct xp_recording *recording, uint32_t length) {
    struct xp_ring *ring = recording->ring;
    if (xp_load(&ring->chunks_taken, RELAXED) + length > recording->chunks)
        return -1;
    for (uint32_t word = 0; word * 64 < recording->chunks; word++) {
        __u64 taken = xp_load(&ring->taken[word], RELAXED);
        for (;;) {
            uint64_t starts = ~taken;
            for (uint32_t index = 1; index < length; index++)
                starts &= ~taken >> index;
            uint32_t bit = starts ? (uint32_t)__builtin_ctzll(starts) : 64;
            if (bit == 64 || word * 64 + bit + length > recording->chunks)
                break;
            uint64_t run = ((UINT64_C(1) << length) - 1) << bit;
            if (xp_swap_if(&ring->taken[word], &taken, taken | run)) {
                xp_add(&ring->chunks_taken, length, RELAXED);
                return word * 64 + bit;
            }
        }
    }
    return -1;
}

bool xp_ring_take_chunk(struct xp_writer *writer, uint32_t bytes) {
    const struct xp_recording *recording = writer->recording;
    uint32_t length = (bytes + XP_CHUNK_BYTES - 1) / XP_CHUNK_BYTES;
    xp_ring_close_chunk(writer);
    int64_t index = take_run(recording, length);
    if (index < 0)
        return false;
    __tsan_acquire(&recording->ring->names);
    struct xp_chunk *chunk = writer->chunk = xp_chunk_at(recording->ring, (uint32_t)index);
    writer->bytes = (char *)recording->ring + xp_chunk_offset(recording->chunks, (uint32_t)index);
    writer->capacity = length * XP_CHUNK_BYTES;
    chunk->length = length;
    chunk->thread = writer->thread;
    chunk->tid = writer->tid;
    xp_store(&chunk->ticket, xp_add(&recording->ring->tickets, 1, ACQ_REL) + 1, RELEASE);
    return true;
}

/* Copies a name into the ring and returns its id, or 0 if its share of the table is full. */
static uint32_t store_name(struct xp_ring *ring, const char *chars, uint32_t bytes, bool is_vital) {
    uint32_t quarters = is_vital ? 3 : 2, size = sizeof(bytes) + ((bytes + 3) & ~3u);
    if (xp_load(&ring->name_count, RELAXED) >= XP_NAME_SLOTS / 4 * quarters)
        return 0;
    __u32 used = xp_load(&ring->name_bytes, RELAXED);
    do {
        if (used + size + sizeof(bytes) > XP_NAME_BYTES / 4 * (quarters + 1))
            return 0;
    } while (!xp_swap_if(&ring->name_bytes, &used, used + size));
    xp_add(&ring->name_count, 1, RELAXED);
    uint32_t id = used + sizeof(bytes); /* never 0 */
    memcpy(&ring->names[id], &bytes, sizeof(bytes));
    memcpy(&ring->names[id + sizeof(bytes)], chars, bytes);
    return id;
}

static bool is_name(const struct xp_ring *ring, uint32_t id, const char *chars, uint32_t bytes) {
    uint32_t stored;
    memcpy(&stored, &ring->names[id], sizeof(stored));
    return stored == bytes && memcmp(&ring->names[id + sizeof(stored)], chars, bytes) == 0;
}

uint32_t xp_ring_intern(struct xp_ring *ring, const char *chars, uint32_t bytes, bool is_vital) {
    if (bytes > LONGEST_INTERNED && !is_vital)
        return 0;
    uint64_t hash = xp_hash(chars, bytes), tag = hash >> 32;
    for (uint32_t own = 0;; hash++) {
        __u64 *place = &ring->name_slots[hash % XP_NAME_SLOTS], slot = xp_load(place, ACQUIRE);
        if (!slot) {
            own = own ? own : store_name(ring, chars, bytes, is_vital);
            if (!own || xp_swap_if(place, &slot, tag << 32 | own))
                return own;
        }
        if (slot >> 32 == tag && is_name(ring, (uint32_t)slot, chars, bytes))
            return (uint32_t)slot;
    }
}
