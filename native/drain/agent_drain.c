/* SPDX-License-Identifier: Apache-2.0 */
#include "agent_drain.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "agent_state.h"
#include "sources/take_gpu.h"
#include "sources/take_http.h"
#include "sources/take_nvtx.h"
#include "sources/take_python.h"
#include "sources/take_tasks.h"
#include "sources/take_torch.h"

enum { MOST_ENTRIES_A_BATCH = 1 << 16, MOST_TEXT_A_BATCH = 8 << 20, MOST_PARTIAL_TABLES = 256 };
/* After the stop, one pass takes what is in the ring, and the others take the starts of early ends.
 * A target that goes on writing must not keep xprobe from stopping. */
enum { MOST_LAST_PASSES = 3 };

_Static_assert((int)XP_LONGEST_TEXT <= XP_LONGEST_HOLE_TEXT, "the writer cuts no name");

struct xp_agent_drain *xp_agent_create(int fd, const struct xp_agent_options *options,
                                       const struct xp_agent_callbacks *callbacks,
                                       struct xp_writer *writer) {
    struct xp_agent_drain *drain = calloc(1, sizeof(*drain));
    if (!drain)
        return NULL;
    drain->options = *options;
    drain->callbacks = *callbacks;
    drain->writer = writer;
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
    gpu_names_deinit(&drain->gpu_names);
    open_ranges_deinit(&drain->open);
    chunks_deinit(&drain->chunks);
    free(drain);
}

/* Says whether an entry is an event from before `first_ns`. Metadata is never too early. */
static bool is_too_early(struct xp_agent_drain *drain, const struct item *item, uint64_t first_ns) {
    const struct xp_entry *entry = &item->entry;
    bool is_event = entry->type <= XP_ENTRY_MARK || entry->type >= XP_ENTRY_CALL ||
                    (entry->type == XP_ENTRY_GPU && item->gpu->is_aligned);
    bool is_early = is_event && entry->ts_ns - (uint64_t)drain->options.clock_offset_ns < first_ns;
    if (entry->type != XP_ENTRY_TORCH_STEP)
        return is_early;
    /* Some step is always under way, and its end must not count as a sample. */
    if (is_early)
        drain->early_step = entry->id;
    return entry->id == drain->early_step;
}

/* Hands an entry that is no event, such as a thread's name, to Python. */
static void take_metadata(struct xp_agent_drain *drain, const struct item *item) {
    const struct xp_entry *entry = &item->entry;
    if (entry->type == XP_ENTRY_PARTIAL_TABLE) {
        /* Each becomes a warning, which is kept until the recording ends. */
        if (drain->partial_tables == MOST_PARTIAL_TABLES)
            return;
        drain->partial_tables++;
    }
    struct xp_chars domain = chunks_name(&drain->chunks, entry->domain), name = item->name;
    drain->text_bytes += domain.size;
    drain->callbacks.on_metadata(entry->type, entry->id, item->details.category, domain.start,
                                 domain.size, name.start, name.size);
}

/* Hands an entry to the code for its source. */
static void take(struct xp_agent_drain *drain, struct item *item) {
    switch (item->entry.type) {
    case XP_ENTRY_PUSH:
    case XP_ENTRY_POP:
    case XP_ENTRY_START:
    case XP_ENTRY_END:
    case XP_ENTRY_MARK:
        take_nvtx(drain, item);
        break;
    case XP_ENTRY_GPU:
        take_gpu(drain, item);
        break;
    case XP_ENTRY_CALL:
    case XP_ENTRY_GC:
    case XP_ENTRY_SPAN:
    case XP_ENTRY_PYTHON_MARK:
        take_python(drain, item);
        break;
    case XP_ENTRY_REQUEST:
        take_http(drain, item);
        break;
    case XP_ENTRY_RUN:
        take_run(drain, item);
        break;
    case XP_ENTRY_AWAIT:
        take_await(drain, item);
        break;
    case XP_ENTRY_TORCH_OP:
    case XP_ENTRY_TORCH_RANGE:
    case XP_ENTRY_TORCH_STEP:
    case XP_ENTRY_TORCH_PHASE:
    case XP_ENTRY_TORCH_COMPILE:
    case XP_ENTRY_TORCH_MODULE:
        take_torch(drain, item);
        break;
    default:
        take_metadata(drain, item);
    }
}

/* Takes entries until the batch is full, or until a pass has both begun and ended in this batch.
 * Returns true in the second case, in which there is nothing more to take for the present. */
static bool fill_batch(struct xp_agent_drain *drain, uint64_t first_ns, bool is_last) {
    bool has_begun_pass = false;
    drain->text_bytes = 0;
    for (int entries = 0; entries < MOST_ENTRIES_A_BATCH; entries++) {
        struct item item;
        if (writer_is_full(drain->writer) || drain->text_bytes > MOST_TEXT_A_BATCH)
            break;
        if (drain->is_in_pass && chunks_next(&drain->chunks, &item)) {
            drain->text_bytes += item.name.size;
            if (!is_too_early(drain, &item, first_ns))
                take(drain, &item);
        } else if (drain->is_in_pass) {
            drain->is_in_pass = false;
            drain->retried = drain->early;
            drain->early = NULL;
        } else if (drain->retried) {
            retry_early_end(drain);
        } else if (has_begun_pass && !(is_last && drain->early)) {
            return true;
        } else {
            if (!is_last || drain->last_passes++ < MOST_LAST_PASSES)
                chunks_begin_pass(&drain->chunks);
            drain->is_in_pass = has_begun_pass = true;
        }
    }
    return false;
}

int xp_agent_read(struct xp_agent_drain *drain, __u64 first_ns, int is_last,
                  struct xp_agent_totals *totals) {
    const volatile struct xp_ring *ring = drain->chunks.ring;
    bool is_done = fill_batch(drain, first_ns, is_last);
    *totals = (struct xp_agent_totals){
        .dropped = ring->dropped + drain->ends_of_dropped,
        .ends_without_start = ring->ends_without_start + drain->stray_ends,
        .names_lost = drain->names_lost,
        .names_cut = drain->names_cut,
        .too_short = drain->too_short,
        .requests = drain->requests,
        .unknown_arrivals = drain->unknown_arrivals,
        .damaged = drain->chunks.damaged,
        .was_late = ring->was_late,
    };
    memcpy(totals->shortfalls, drain->shortfalls, sizeof(totals->shortfalls));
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

void xp_agent_torch_status(struct xp_agent_drain *drain, struct xp_torch_status *status) {
    uint32_t state = __atomic_load_n(&drain->chunks.ring->torch.state, __ATOMIC_ACQUIRE);
    *status = drain->chunks.ring->torch;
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
    struct xp_chars chars = chunks_name(&drain->chunks, id);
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
