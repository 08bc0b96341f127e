/* SPDX-License-Identifier: Apache-2.0 */
#include "agent_drain.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "gpu_lines.h"
#include "hash.h"
#include "nvtx_line.h"
#include "open_ranges.h"

enum { VERDICT_SLOTS = 1 << 16, MOST_ENTRIES_A_BATCH = 1 << 16, GPU_SHAPES = 1 << 12 };

_Static_assert(2 * LONGEST_NVTX_LINE < XP_AGENT_SMALLEST_BUFFER, "room for a whole range");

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
    struct early_end *early, *retried;
    uint64_t last_span_id;
    uint64_t ends_of_dropped, stray_ends, names_lost, names_cut, too_short;
    bool seen_shapes[2 * GPU_SHAPES];
    char *lines;
    struct xp_agent_batch *batch;
    struct {
        uint32_t own, written;
    } tids[2 * XP_MOST_THREADS]; /* by the agent's thread, and then by a CUDA call's tid */
    struct {
        uint64_t key;
        uint32_t verdict;
    } verdicts[VERDICT_SLOTS];
    struct open_ranges open;
    struct gpu_shapes gpu_shapes;
};

struct xp_agent_drain *xp_agent_create(int fd, const struct xp_agent_options *options,
                                       xp_judge *judge, xp_meet_thread *meet_thread, xp_hear *hear,
                                       xp_describe *describe) {
    struct xp_agent_drain *drain = calloc(1, sizeof(*drain));
    if (!drain)
        return NULL;
    drain->options = *options;
    drain->judge = judge;
    drain->meet_thread = meet_thread;
    drain->hear = hear;
    drain->describe = describe;
    drain->last_span_id = options->first_span_id;
    if (chunks_init(&drain->chunks, fd, options->chunks))
        return drain;
    int error = errno;
    xp_agent_destroy(drain);
    errno = error;
    return NULL;
}

static void free_early_ends(struct early_end *early) {
    for (struct early_end *next; early; early = next) {
        next = early->next;
        free(early);
    }
}

void xp_agent_destroy(struct xp_agent_drain *drain) {
    free_early_ends(drain->early);
    free_early_ends(drain->retried);
    gpu_shapes_deinit(&drain->gpu_shapes);
    open_ranges_deinit(&drain->open);
    chunks_deinit(&drain->chunks);
    free(drain);
}

static uint32_t verdict_on(struct xp_agent_drain *drain, const struct happening *named) {
    const struct xp_entry *entry = &named->entry;
    struct chars name = nvtx_name(named);
    bool is_mark = entry->type == XP_ENTRY_MARK;
    uint64_t key = 0;
    if (drain->options.judges_names)
        key = xp_mix(xp_hash(name.start, name.size) ^ entry->domain);
    key = key << 2 | is_mark << 1 | 1;
    __typeof__(drain->verdicts[0]) *known = &drain->verdicts[(key >> 1) % VERDICT_SLOTS];
    if (known->key != key) {
        struct chars domain = chunks_name(&drain->chunks, entry->domain);
        known->verdict = drain->judge(is_mark, domain.start, domain.size, name.start, name.size);
        known->key = key;
    }
    return known->verdict;
}

static uint32_t tid_to_write(struct xp_agent_drain *drain, uint32_t slot, uint32_t own_tid) {
    __typeof__(drain->tids[0]) *known = &drain->tids[slot];
    if (known->own != own_tid) {
        known->own = own_tid;
        known->written = drain->meet_thread(own_tid);
    }
    return known->written;
}

static void note_shape(struct xp_agent_drain *drain, unsigned shape) {
    if (!drain->seen_shapes[shape] && !drain->batch->has_new_shape) {
        drain->seen_shapes[shape] = true;
        drain->batch->has_new_shape = true;
        drain->batch->new_shape_at = drain->batch->bytes;
    }
}

static bool has_room(const struct xp_agent_batch *batch) {
    return batch->events < batch->max_events && batch->samples < batch->max_samples;
}

static void emit(struct xp_agent_drain *drain, enum phase phase, const struct range *range,
                 const struct happening *at) {
    struct xp_agent_batch *batch = drain->batch;
    const struct xp_entry *entry = &range->begin.entry;
    bool is_begin = phase == PHASE_BEGIN;
    if (!(range->verdict & (is_begin ? XP_TAKE_BEGIN : XP_TAKE_END)) || !has_room(batch))
        return;
    unsigned shape = phase | (entry->type == XP_ENTRY_START) << 2 | !entry->domain << 3 |
                     (entry->flags & 15) << 4 | !range->begin.details.category_name << 8 |
                     (range->begin.details.payload_type & 7) << 9;
    note_shape(drain, shape);
    int64_t ts_ns = (int64_t)at->entry.ts_ns - drain->options.clock_offset_ns;
    struct nvtx_line line = {&range->begin,      phase,   ts_ns,
                             drain->options.pid, at->tid, range->span_id};
    batch->bytes = (uint64_t)(nvtx_write_line(drain->lines + batch->bytes, &drain->chunks, &line) -
                              drain->lines);
    batch->events++;
    batch->samples += !!(range->verdict & (is_begin ? XP_COUNT_BEGIN : XP_COUNT_END));
}

static void begin_or_mark(struct xp_agent_drain *drain, const struct happening *named) {
    bool is_mark = named->entry.type == XP_ENTRY_MARK;
    struct range unkept, *range = is_mark ? NULL : open_ranges_add(&drain->open, named);
    if (!range)
        (range = &unkept)->begin = *named;
    range->verdict = verdict_on(drain, named);
    range->span_id = is_mark || !range->verdict ? 0 : ++drain->last_span_id;
    drain->names_lost += !!(named->entry.flags & XP_NAME_IS_LOST);
    drain->names_cut += range->verdict && named->entry.flags & XP_NAME_IS_CUT;
    if (is_mark || !drain->options.min_duration_ns)
        emit(drain, is_mark ? PHASE_INSTANT : PHASE_BEGIN, range, named);
}

/* False if its begin is not known. */
static bool close_range(struct xp_agent_drain *drain, const struct happening *end) {
    struct range *range = open_ranges_take(&drain->open, end);
    if (!range)
        return false;
    uint64_t least_ns = drain->options.min_duration_ns;
    if (least_ns && end->entry.ts_ns < range->begin.entry.ts_ns + least_ns) {
        drain->too_short += range->verdict != 0;
    } else {
        if (least_ns)
            emit(drain, PHASE_BEGIN, range, &range->begin);
        emit(drain, PHASE_END, range, end);
    }
    open_ranges_release(&drain->open, range);
    return true;
}

/* With nothing lost, it is the program's doing, as when it ends a range twice. */
static void count_lone_end(struct xp_agent_drain *drain) {
    if (__atomic_load_n(&drain->chunks.ring->dropped, __ATOMIC_RELAXED) || drain->open.forgotten)
        drain->ends_of_dropped++;
    else
        drain->stray_ends++;
}

static void end_range(struct xp_agent_drain *drain, const struct happening *end) {
    if (close_range(drain, end))
        return;
    struct early_end *early = end->entry.type == XP_ENTRY_END ? malloc(sizeof(*early)) : NULL;
    if (early) {
        *early = (struct early_end){drain->early, *end, false};
        drain->early = early;
    } else {
        count_lone_end(drain);
    }
}

static void retry_early_end(struct xp_agent_drain *drain) {
    struct early_end *early = drain->retried;
    drain->retried = early->next;
    if (close_range(drain, &early->end)) {
        free(early);
    } else if (early->has_waited) {
        count_lone_end(drain);
        free(early);
    } else {
        early->has_waited = true;
        early->next = drain->early;
        drain->early = early;
    }
}

static void take_gpu(struct xp_agent_drain *drain, const struct happening *happening) {
    struct xp_agent_batch *batch = drain->batch;
    const struct xp_gpu *gpu = happening->gpu;
    const struct gpu_shape *shape =
        gpu_shape_of(&drain->gpu_shapes, &drain->chunks, happening, drain->describe);
    drain->ends_of_dropped += shape ? 0 : 2;
    if (!shape || !shape->verdict)
        return;
    struct gpu_line line = {
        .happening = happening,
        .shape = shape,
        .start_ns =
            (int64_t)happening->entry.ts_ns - gpu->is_aligned * drain->options.clock_offset_ns,
        .pid = drain->options.pid,
        .tid = gpu->tid
                   ? tid_to_write(drain, XP_MOST_THREADS + gpu->tid % XP_MOST_THREADS, gpu->tid)
                   : 0,
        .span_id = ++drain->last_span_id,
    };
    drain->names_cut += !!(happening->entry.flags & XP_NAME_IS_CUT);
    note_shape(drain, GPU_SHAPES + (gpu->kind << 3 | !gpu->is_aligned << 2 | !gpu->node << 1 |
                                    !gpu->has_peers));
    for (int end = 0; end < 2 && has_room(batch); end++) {
        line.is_end = end;
        if (shape->verdict & (end ? XP_TAKE_END : XP_TAKE_BEGIN)) {
            batch->bytes =
                (uint64_t)(gpu_write_line(drain->lines + batch->bytes, &line) - drain->lines);
            batch->events++;
            batch->samples += !!(shape->verdict & (end ? XP_COUNT_END : XP_COUNT_BEGIN));
        }
    }
}

static void take(struct xp_agent_drain *drain, struct happening *happening) {
    const struct xp_entry *entry = &happening->entry;
    if (entry->type == XP_ENTRY_GPU)
        return take_gpu(drain, happening);
    if (entry->type > XP_ENTRY_MARK) {
        struct chars domain = chunks_name(&drain->chunks, entry->domain), name = happening->name;
        drain->hear(entry->type, entry->id, happening->details.category, domain.start, domain.size,
                    name.start, name.size);
        return;
    }
    happening->tid = tid_to_write(drain, happening->thread, happening->tid);
    if (entry->type == XP_ENTRY_POP || entry->type == XP_ENTRY_END)
        end_range(drain, happening);
    else
        begin_or_mark(drain, happening);
}

/* Whether there is nothing more for now: a pass has both begun and ended in this batch. */
static bool fill_batch(struct xp_agent_drain *drain, uint64_t capacity) {
    const struct xp_agent_batch *batch = drain->batch;
    bool has_begun_pass = false;
    for (int entries = 0; entries < MOST_ENTRIES_A_BATCH; entries++) {
        struct happening happening;
        if (!has_room(batch) || batch->has_new_shape ||
            capacity - batch->bytes < 2 * LONGEST_NVTX_LINE)
            break;
        if (drain->is_in_pass && chunks_next(&drain->chunks, &happening)) {
            take(drain, &happening);
        } else if (drain->is_in_pass) {
            drain->is_in_pass = false;
            drain->retried = drain->early;
            drain->early = NULL;
        } else if (drain->retried) {
            retry_early_end(drain);
        } else if (has_begun_pass && !(batch->is_last && drain->early)) {
            return true;
        } else {
            chunks_begin_pass(&drain->chunks);
            drain->is_in_pass = has_begun_pass = true;
        }
    }
    return false;
}

int xp_agent_read(struct xp_agent_drain *drain, char *lines, __u64 capacity,
                  struct xp_agent_batch *batch) {
    const volatile struct xp_ring *ring = drain->chunks.ring;
    drain->lines = lines;
    drain->batch = batch;
    batch->bytes = batch->events = batch->samples = batch->has_new_shape = 0;
    bool is_done = fill_batch(drain, capacity);
    batch->dropped = ring->dropped + drain->ends_of_dropped;
    batch->ends_without_start = ring->ends_without_start + drain->stray_ends;
    batch->names_lost = drain->names_lost;
    batch->names_cut = drain->names_cut;
    batch->too_short = drain->too_short;
    batch->damaged = drain->chunks.damaged;
    batch->was_late = ring->was_late;
    batch->was_abandoned = ring->was_abandoned;
    return !is_done;
}

void xp_agent_cuda_status(struct xp_agent_drain *drain, struct xp_cuda_status *status) {
    uint32_t state = __atomic_load_n(&drain->chunks.ring->cuda.state, __ATOMIC_ACQUIRE);
    *status = drain->chunks.ring->cuda;
    status->state = state;
}

int xp_agent_total(struct xp_agent_drain *drain, __u32 index, struct xp_total *total, char *name) {
    const struct xp_ring *ring = drain->chunks.ring;
    if (index >= XP_MOST_TOTALS || index >= __atomic_load_n(&ring->total_count, __ATOMIC_ACQUIRE))
        return -1;
    *total = ring->totals[index];
    struct chars chars = chunks_name(&drain->chunks, total->key.name);
    memcpy(name, chars.start, chars.size);
    return (int)chars.size;
}

__u64 xp_clock_cost_ns(void) {
    enum { ROUNDS = 16, READINGS = 64 };
    int64_t least_ns = INT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec first, last;
        clock_gettime(CLOCK_MONOTONIC, &first);
        for (int reading = 0; reading < READINGS; reading++)
            clock_gettime(CLOCK_MONOTONIC, &last);
        int64_t ns = (last.tv_sec - first.tv_sec) * 1000000000 + last.tv_nsec - first.tv_nsec;
        least_ns = ns < least_ns ? ns : least_ns;
    }
    return (uint64_t)least_ns / READINGS;
}
