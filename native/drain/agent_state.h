/* SPDX-License-Identifier: Apache-2.0 */
/* Defines the state of the agent's drain, and the steps that its sources have in common. */
#ifndef XPROBE_AGENT_STATE_H
#define XPROBE_AGENT_STATE_H

#include "agent_options.h"
#include "agent_records.h"
#include "gpu_names.h"
#include "open_ranges.h"

enum { SELECTION_SLOTS = 1 << 16 };

/* Holds an NVTX end that was read before its start. A range may end on another thread, whose chunk
 * is read first. Its start then comes in this pass or the next. */
struct early_end {
    struct early_end *next;
    struct item end;
    bool has_waited;
};

struct cached_tid {
    uint32_t own;
    uint32_t written;
};

struct cached_selection {
    uint64_t key;
    uint32_t selection;
};

struct xp_agent_drain {
    struct xp_agent_options options;
    struct xp_agent_callbacks callbacks;
    struct xp_writer *writer;
    struct chunks chunks;
    bool is_in_pass;
    uint64_t last_passes;
    /* This counts the bytes of this batch's names and domains, which Python may have to hold. */
    uint64_t text_bytes;
    struct early_end *early, *retried;
    uint32_t early_count, partial_tables;
    uint64_t early_step; /* the id of the last step that began before the recording did */
    uint64_t last_span_id, stacks_asked_for;
    uint64_t ends_of_dropped, stray_ends, names_lost, names_cut, too_short;
    uint64_t requests, unknown_arrivals;
    uint64_t shortfalls[XP_MOST_VALUES][XP_WHYS];
    /* The first half is indexed by the agent's thread number, the second by the tid of a CUDA
     * call or of a task's waker. */
    struct cached_tid tids[2 * XP_MOST_THREADS];
    struct cached_selection selections[SELECTION_SLOTS];
    struct xp_hit_totals nvtx_hits[XP_MOST_THREADS];
    struct open_ranges open;
    struct gpu_names gpu_names;
};

/* Returns a thread's tid as xprobe sees it. Python is asked only if the slot held another thread.
 */
static inline uint32_t tid_to_write(struct xp_agent_drain *drain, uint32_t slot, uint32_t own_tid) {
    struct cached_tid *cached = &drain->tids[slot];
    if (cached->own != own_tid) {
        cached->own = own_tid;
        cached->written = drain->callbacks.on_new_thread(own_tid);
    }
    return cached->written;
}

/* Returns the xp_selection for a name, from the cache or else from Python. `key` must be odd, since
 * an empty slot has the key 0. */
static inline uint32_t selection_for(struct xp_agent_drain *drain, uint64_t key,
                                     const struct xp_entry *entry, struct xp_chars name) {
    struct cached_selection *cached = &drain->selections[(key >> 1) % SELECTION_SLOTS];
    if (cached->key != key) {
        struct xp_chars domain = chunks_name(&drain->chunks, entry->domain);
        drain->text_bytes += domain.size;
        cached->selection = drain->callbacks.match_name(entry->type, domain.start, domain.size,
                                                        name.start, name.size);
        cached->key = key;
    }
    return cached->selection;
}

/* Says whether an event with this phase is selected, and whether the limits leave room for it. */
static inline bool should_write(const struct xp_agent_drain *drain, uint32_t selection,
                                enum xp_phase phase) {
    uint32_t wanted = phase == XP_PHASE_BEGIN ? XP_TAKE_BEGIN : XP_TAKE_END;
    return (selection & wanted) && writer_has_room(drain->writer);
}

/* Says whether an event can hold these totals. Larger ones come from a damaged ring. */
static inline bool are_valid_hits(struct xp_hit_totals hits) {
    return hits.count <= INT64_MAX && hits.cost_ns <= INT64_MAX;
}

/* Returns the bytes of a key as one number. A memcpy would stall on the stores that made the key.
 */
static inline uint64_t packed(struct xp_template_key key) {
    _Static_assert(sizeof(key) == sizeof(uint64_t), "the number holds every field");
    return key.entry_type | (uint64_t)key.phase << 8 | (uint64_t)key.subtype << 16 |
           (uint64_t)key.code << 24 | (uint64_t)key.parts << 32;
}

/* Writes one of the records of agent_records.h. */
static inline void write_event(struct xp_agent_drain *drain, struct xp_template_key key,
                               uint32_t selection, const void *bytes, size_t size) {
    struct record record = {.key = packed(key), .bytes = bytes, .size = size};
    if (selection & (key.phase == XP_PHASE_BEGIN ? XP_COUNT_BEGIN : XP_COUNT_END))
        record.flags |= XP_EVENT_IS_COUNTED;
    if (selection & XP_TAKE_AS_CONTEXT)
        record.flags |= XP_EVENT_IS_CONTEXT;
    writer_write(drain->writer, &record);
}

#endif
