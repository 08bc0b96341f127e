/* SPDX-License-Identifier: Apache-2.0 */
/* Reads the agent's ring. The target can write anything there, so nothing in it is trusted. */
#ifndef XPROBE_CHUNKS_H
#define XPROBE_CHUNKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "protocol.h"

/* The target chooses what is hashed, and so could make one chain of a table hold everything. */
enum { LONGEST_SEARCH = 1024 };

struct chars {
    const char *start;
    uint32_t size;
};

/* An entry, copied out. `gpu` and an inline name are good until the next entry is read. */
/* A thread's running totals of its NVTX calls, and of what the agent has added to them. */
struct hits {
    uint64_t count;
    uint64_t cost_ns;
};

struct happening {
    struct xp_entry entry;
    struct xp_details details;
    const struct xp_gpu *gpu;
    struct chars name;
    uint32_t thread;
    uint32_t tid;
    struct hits hits; /* before this one; take_nvtx sets it */
};

struct visit {
    uint64_t ticket;
    uint32_t index;
};

/* A pass visits each chunk that was in use when it began, oldest first, and so gives each thread's
 * entries in their order. */
struct chunks {
    struct xp_ring *ring;
    size_t size; /* of the whole mapping */
    uint32_t count;
    uint32_t *read; /* bytes, by chunk */
    struct visit *visits;
    uint32_t visit_count;
    uint32_t next_visit;
    uint32_t index;
    struct xp_chunk current; /* as it was when visited; no ticket between visits */
    struct xp_gpu gpu;
    uint64_t damaged;
};

/* False, with errno set, on failure. Sizes and seals the memfd. */
bool chunks_init(struct chunks *chunks, int fd, uint32_t count, size_t size);
void chunks_deinit(struct chunks *chunks);
void chunks_begin_pass(struct chunks *chunks);
/* False at the end of the pass. */
bool chunks_next(struct chunks *chunks, struct happening *happening);
struct chars chunks_name(const struct chunks *chunks, uint32_t id);

#endif
