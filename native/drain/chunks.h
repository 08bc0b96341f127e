/* SPDX-License-Identifier: Apache-2.0 */
/* Reads the agent's ring. The target can write anything there, so nothing in it is trusted. */
#ifndef XPROBE_CHUNKS_H
#define XPROBE_CHUNKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "agent_records.h"

/* A search of a hash table gives up after this many steps. The target chooses what is hashed, and
 * so could make one chain hold everything. */
enum { LONGEST_SEARCH = 1024 };

/* An item is an entry that has been copied out of the ring and checked, with all that belongs to
 * it. `gpu` and an inline name are valid until the next entry is read. */
struct item {
    struct xp_entry entry;
    struct xp_details details;
    const struct xp_gpu *gpu;
    struct xp_chars name;
    struct xp_chars values; /* These are still in the ring, and only their size is checked. */
    uint32_t thread;
    uint32_t tid;
    struct xp_hit_totals hits; /* take_nvtx sets this to the totals before the entry. */
};

struct queued_chunk {
    uint64_t ticket;
    uint32_t index;
};

/* A pass reads each chunk that was in use when it began, oldest first, and so gives each thread's
 * entries in their order. */
struct chunks {
    struct xp_ring *ring;
    size_t size; /* This is the size of the whole mapping. */
    uint32_t count;
    uint32_t *read; /* It says how many bytes of each chunk have been read. */
    struct queued_chunk *queue;
    uint32_t queue_length;
    uint32_t next_in_queue;
    /* These are the chunk that is being read, and a copy of its head. Between chunks, the copy has
     * no ticket. */
    uint32_t index;
    struct xp_chunk current;
    struct xp_gpu gpu;
    uint64_t damaged;
};

/* Sizes, seals and maps the memfd. Returns false, with errno set, on failure. */
bool chunks_init(struct chunks *chunks, int fd, uint32_t count, size_t size);
void chunks_deinit(struct chunks *chunks);
void chunks_begin_pass(struct chunks *chunks);
/* Reads the next entry. Returns false at the end of the pass. */
bool chunks_next(struct chunks *chunks, struct item *item);
/* Returns the interned name with an id, which is empty if the id or the name makes no sense. */
struct xp_chars chunks_name(const struct chunks *chunks, uint32_t id);
/* Returns the name to show for an NVTX or Python event, which is never empty. */
struct xp_chars item_name(const struct item *item);

#endif
