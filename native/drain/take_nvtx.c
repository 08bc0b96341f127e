/* SPDX-License-Identifier: Apache-2.0 */
/* Pairs NVTX entries, filters them, and writes them into the batch. */
#include <stdlib.h>

#include "agent_state.h"
#include "core/hash.h"
#include "nvtx_line.h"

enum { MOST_EARLY_ENDS = 1 << 20, MOST_PARTIAL_TABLES = 256 };

static uint32_t verdict_on(struct xp_agent_drain *drain, const struct happening *named) {
    const struct xp_entry *entry = &named->entry;
    struct chars name = nvtx_name(named);
    bool is_mark = entry->type == XP_ENTRY_MARK;
    uint64_t key = 0;
    if (drain->options.judges_names)
        key = xp_mix(xp_hash(name.start, name.size) ^ entry->domain);
    return verdict_for(drain, key << 2 | is_mark << 1 | 1, entry, name);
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
    struct nvtx_line line = {&range->begin,
                             phase,
                             ts_ns,
                             drain->options.pid,
                             at->tid,
                             range->span_id,
                             drain->options.end_cost_ns ? &at->hits : NULL};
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
    struct early_end *early;
    if (end->entry.type == XP_ENTRY_POP) {
        count_lone_end(drain);
    } else if (drain->early_count < MOST_EARLY_ENDS && (early = malloc(sizeof(*early)))) {
        *early = (struct early_end){drain->early, *end, false};
        drain->early = early;
        drain->early_count++;
    } else {
        drain->ends_of_dropped++;
    }
}

void retry_early_end(struct xp_agent_drain *drain) {
    struct early_end *early = drain->retried;
    drain->retried = early->next;
    bool is_closed = close_range(drain, &early->end);
    if (!is_closed && !early->has_waited) {
        early->has_waited = true;
        early->next = drain->early;
        drain->early = early;
        return;
    }
    if (!is_closed)
        count_lone_end(drain);
    drain->early_count--;
    free(early);
}

static void declare(struct xp_agent_drain *drain, const struct happening *happening) {
    const struct xp_entry *entry = &happening->entry;
    /* Each is a warning, and is kept to the end. */
    if (entry->type == XP_ENTRY_PARTIAL_TABLE && drain->partial_tables == MOST_PARTIAL_TABLES)
        return;
    drain->partial_tables += entry->type == XP_ENTRY_PARTIAL_TABLE;
    struct chars domain = chunks_name(&drain->chunks, entry->domain), name = happening->name;
    drain->text_bytes += domain.size;
    drain->hear(entry->type, entry->id, happening->details.category, domain.start, domain.size,
                name.start, name.size);
}

void take_nvtx(struct xp_agent_drain *drain, struct happening *happening) {
    const struct xp_entry *entry = &happening->entry;
    if (entry->type > XP_ENTRY_MARK) {
        declare(drain, happening);
        return;
    }
    happening->tid = tid_to_write(drain, happening->thread, happening->tid);
    struct hits *hits = &drain->nvtx_hits[happening->thread];
    bool is_begin = entry->type == XP_ENTRY_PUSH || entry->type == XP_ENTRY_START;
    happening->hits = *hits;
    hits->count++;
    hits->cost_ns += is_begin ? drain->options.begin_cost_ns : drain->options.end_cost_ns;
    if (entry->type == XP_ENTRY_POP || entry->type == XP_ENTRY_END)
        end_range(drain, happening);
    else
        begin_or_mark(drain, happening);
}
