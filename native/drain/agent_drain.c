/* SPDX-License-Identifier: Apache-2.0 */
#include "agent_drain.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "agent_state.h"
#include "nvtx_line.h"

enum { MOST_ENTRIES_A_BATCH = 1 << 16, MOST_TEXT_A_BATCH = 8 << 20 };
/* One takes what was there at the stop, and the others the starts of early ends. A target that goes
 * on writing must not keep xprobe from stopping. */
enum { MOST_LAST_PASSES = 3 };

_Static_assert(2 * LONGEST_NVTX_LINE < XP_AGENT_SMALLEST_BUFFER, "room for a whole range");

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
    size_t size = xp_ring_bytes(options->chunks, options->wanted, options->config_bytes);
    if (chunks_init(&drain->chunks, fd, options->chunks, size))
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

/* Whether it is an event from before the recording counted. A declaration always counts. */
static bool is_early(const struct xp_agent_drain *drain, const struct happening *happening) {
    const struct xp_entry *entry = &happening->entry;
    bool is_event = entry->type <= XP_ENTRY_MARK || entry->type >= XP_ENTRY_CALL ||
                    (entry->type == XP_ENTRY_GPU && happening->gpu->is_aligned);
    return is_event && drain->batch->first_ns &&
           entry->ts_ns - (uint64_t)drain->options.clock_offset_ns < drain->batch->first_ns;
}

/* Whether there is nothing more for now: a pass has both begun and ended in this batch. */
static bool fill_batch(struct xp_agent_drain *drain, uint64_t capacity) {
    const struct xp_agent_batch *batch = drain->batch;
    bool has_begun_pass = false;
    drain->text_bytes = 0;
    for (int entries = 0; entries < MOST_ENTRIES_A_BATCH; entries++) {
        struct happening happening;
        if (!has_room(batch) || batch->has_new_shape || drain->text_bytes > MOST_TEXT_A_BATCH ||
            capacity - batch->bytes < 2 * LONGEST_NVTX_LINE)
            break;
        if (drain->is_in_pass && chunks_next(&drain->chunks, &happening)) {
            drain->text_bytes += happening.name.size;
            if (is_early(drain, &happening))
                continue;
            if (happening.entry.type == XP_ENTRY_GPU)
                take_gpu(drain, &happening);
            else if (happening.entry.type >= XP_ENTRY_CALL)
                take_python(drain, &happening);
            else
                take_nvtx(drain, &happening);
        } else if (drain->is_in_pass) {
            drain->is_in_pass = false;
            drain->retried = drain->early;
            drain->early = NULL;
        } else if (drain->retried) {
            retry_early_end(drain);
        } else if (has_begun_pass && !(batch->is_last && drain->early)) {
            return true;
        } else {
            if (!batch->is_last || drain->last_passes++ < MOST_LAST_PASSES)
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
    return !is_done;
}

void xp_agent_cuda_status(struct xp_agent_drain *drain, struct xp_cuda_status *status) {
    uint32_t state = __atomic_load_n(&drain->chunks.ring->cuda.state, __ATOMIC_ACQUIRE);
    *status = drain->chunks.ring->cuda;
    status->state = state;
}

void xp_agent_python_status(struct xp_agent_drain *drain, struct xp_python_status *status) {
    uint32_t state = __atomic_load_n(&drain->chunks.ring->python.state, __ATOMIC_ACQUIRE);
    *status = drain->chunks.ring->python;
    status->state = state;
}

void xp_agent_configure_python(struct xp_agent_drain *drain, const char *config) {
    const struct xp_agent_options *options = &drain->options;
    memcpy((char *)drain->chunks.ring + xp_config_offset(options->chunks, options->wanted), config,
           options->config_bytes);
}

__u32 xp_agent_state(struct xp_agent_drain *drain) {
    return __atomic_load_n(&drain->chunks.ring->state, __ATOMIC_ACQUIRE);
}

void xp_agent_note_sandbox(struct xp_agent_drain *drain, int is_sandboxed, __u64 host_ns) {
    struct xp_ring *ring = drain->chunks.ring;
    if (is_sandboxed)
        __atomic_store_n(&ring->is_sandboxed, 1, __ATOMIC_SEQ_CST);
    __atomic_store_n(&ring->checked_at_ns, host_ns + (__u64)drain->options.clock_offset_ns,
                     __ATOMIC_SEQ_CST);
}

void xp_agent_suspend_totals(struct xp_agent_drain *drain, int is_suspended) {
    __atomic_store_n(&drain->chunks.ring->are_totals_suspended, !!is_suspended, __ATOMIC_SEQ_CST);
}

int xp_agent_total(struct xp_agent_drain *drain, __u32 index, struct xp_total *total) {
    struct xp_ring *ring = drain->chunks.ring;
    if (!(drain->options.wanted & XP_WANT_TOTALS) || index >= XP_MOST_TOTALS ||
        index >= __atomic_load_n(&ring->total_count, __ATOMIC_ACQUIRE))
        return false;
    *total = xp_totals_of(ring, drain->options.chunks)[index];
    return true;
}

int xp_agent_name(struct xp_agent_drain *drain, __u32 id, char *name) {
    struct chars chars = chunks_name(&drain->chunks, id);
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
