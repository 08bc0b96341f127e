/* SPDX-License-Identifier: Apache-2.0 */
/* What the parts of the agent's drain share. */
#ifndef XPROBE_AGENT_STATE_H
#define XPROBE_AGENT_STATE_H

#include "agent_drain.h"
#include "gpu_lines.h"
#include "open_ranges.h"

enum { VERDICT_SLOTS = 1 << 16, GPU_SHAPES = 1 << 12, PYTHON_SHAPES = 2 * GPU_SHAPES };

/* A range may end on another thread, whose chunk is read first. Its start then comes in this pass
 * or the next. */
struct early_end {
    struct early_end *next;
    struct happening end;
    bool has_waited;
};

struct xp_agent_drain {
    struct xp_agent_options options;
    xp_judge *judge;
    xp_meet_thread *meet_thread;
    xp_hear *hear;
    xp_describe *describe;
    struct chunks chunks;
    bool is_in_pass;
    uint64_t last_passes;
    uint64_t text_bytes; /* of this batch's names and domains, which Python may have to hold */
    struct early_end *early, *retried;
    uint32_t early_count, partial_tables;
    uint64_t last_span_id;
    uint64_t ends_of_dropped, stray_ends, names_lost, names_cut, too_short;
    bool seen_shapes[PYTHON_SHAPES + 256];
    char *lines;
    struct xp_agent_batch *batch;
    struct {
        uint32_t own, written;
    } tids[2 * XP_MOST_THREADS]; /* by the agent's thread, and then by a CUDA call's tid */
    struct {
        uint64_t key;
        uint32_t verdict;
    } verdicts[VERDICT_SLOTS];
    struct hits nvtx_hits[XP_MOST_THREADS];
    struct open_ranges open;
    struct gpu_shapes gpu_shapes;
};

static inline uint32_t tid_to_write(struct xp_agent_drain *drain, uint32_t slot, uint32_t own_tid) {
    __typeof__(drain->tids[0]) *known = &drain->tids[slot];
    if (known->own != own_tid) {
        known->own = own_tid;
        known->written = drain->meet_thread(own_tid);
    }
    return known->written;
}

/* Asks Python, unless the verdict for this odd `key` is still at hand. */
static inline uint32_t verdict_for(struct xp_agent_drain *drain, uint64_t key,
                                   const struct xp_entry *entry, struct chars name) {
    __typeof__(drain->verdicts[0]) *known = &drain->verdicts[(key >> 1) % VERDICT_SLOTS];
    if (known->key != key) {
        struct chars domain = chunks_name(&drain->chunks, entry->domain);
        drain->text_bytes += domain.size;
        known->verdict =
            drain->judge(entry->type, domain.start, domain.size, name.start, name.size);
        known->key = key;
    }
    return known->verdict;
}

static inline void note_shape(struct xp_agent_drain *drain, unsigned shape) {
    if (!drain->seen_shapes[shape] && !drain->batch->has_new_shape) {
        drain->seen_shapes[shape] = true;
        drain->batch->has_new_shape = true;
        drain->batch->new_shape_at = drain->batch->bytes;
    }
}

static inline bool has_room(const struct xp_agent_batch *batch) {
    return batch->events < batch->max_events && batch->samples < batch->max_samples;
}

void take_nvtx(struct xp_agent_drain *drain, struct happening *happening);
void retry_early_end(struct xp_agent_drain *drain);
void take_python(struct xp_agent_drain *drain, const struct happening *happening);
void take_gpu(struct xp_agent_drain *drain, const struct happening *happening);

#endif
