/* SPDX-License-Identifier: Apache-2.0 */
/* Writes into the memory that is shared with xprobe. Nothing here allocates, locks or makes a
 * system call. */
#ifndef XPROBE_AGENT_RING_H
#define XPROBE_AGENT_RING_H

#include "core/common.h"

/* Describes one recording. Its ring is unmapped only once no thread is inside it. */
struct xp_recording {
    struct xp_ring *ring;
    uint32_t chunks;
    uint32_t wanted;
    uint32_t epoch; /* numbers the process's recordings, from 1 */
    uint32_t config_bytes;
    uint64_t min_duration_ns;
};

/* Holds one thread's place in the ring. */
struct xp_writer {
    const struct xp_recording *recording;
    struct xp_chunk *chunk;
    char *bytes;
    uint32_t used;
    uint32_t capacity;
    uint32_t thread;
    uint32_t tid;
};

/* Closes the writer's chunk, and takes one with room for `bytes`. Returns false if the ring is
 * full. */
bool xp_ring_take_chunk(struct xp_writer *writer, uint32_t bytes);
void xp_ring_close_chunk(struct xp_writer *writer);

/* Returns room for an entry. If the ring is full, it counts a drop and returns NULL. */
static inline struct xp_entry *xp_ring_reserve(struct xp_writer *writer, uint32_t bytes) {
    if (XP_LIKELY(writer->capacity - writer->used >= bytes) || xp_ring_take_chunk(writer, bytes))
        return (struct xp_entry *)(writer->bytes + writer->used);
    xp_add(&writer->recording->ring->dropped, 1, RELAXED);
    return NULL;
}

/* Publishes the entry that was last reserved. */
static inline void xp_ring_commit(struct xp_writer *writer, uint32_t bytes) {
    writer->used += bytes;
    xp_store(&writer->chunk->used, writer->used, RELEASE);
}

/* Returns a name's id in the ring, or 0 if there is no room. Domains and categories cannot be
 * written with an entry, so part of the table is kept for names that are `is_vital`. */
uint32_t xp_ring_intern(struct xp_ring *ring, const char *chars, uint32_t bytes, bool is_vital);

#endif
