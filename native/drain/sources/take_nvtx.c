/* SPDX-License-Identifier: Apache-2.0 */
#include "take_nvtx.h"

#include <stdlib.h>

#include "core/hash.h"

enum { MOST_EARLY_ENDS = 1 << 20 };

static uint32_t selection_of(struct xp_agent_drain *drain, const struct item *item) {
    const struct xp_entry *entry = &item->entry;
    struct xp_chars name = item_name(item);
    bool is_mark = entry->type == XP_ENTRY_MARK;
    uint64_t key = 0;
    if (drain->options.matches_names)
        key = xp_mix(xp_hash(name.start, name.size) ^ entry->domain);
    return selection_for(drain, key << 2 | is_mark << 1 | 1, entry, name);
}

/* Adds the category, the colour and the payload of a mark or a begin to its key. */
static void add_details(struct xp_template_key *key, const struct item *item) {
    const struct xp_details *details = &item->details;
    if (details->category)
        key->parts |= XP_WITH_CATEGORY;
    if (details->category_name)
        key->parts |= XP_WITH_CATEGORY_NAME;
    if (item->entry.flags & XP_HAS_COLOR)
        key->parts |= XP_WITH_COLOR;
    bool is_known_type = details->payload_type <= XP_PAYLOAD_FLOAT;
    key->subtype = is_known_type ? (__u8)details->payload_type : XP_PAYLOAD_UINT64;
}

/* Writes a mark, or one end of a range. The time and the thread come from `item`, and the name and
 * the attributes from the range's begin. */
static void write_nvtx(struct xp_agent_drain *drain, enum xp_phase phase, const struct range *range,
                       const struct item *item) {
    if (!should_write(drain, range->selection, phase))
        return;
    const struct item *begin = &range->begin;
    struct xp_nvtx_record record = {
        .head.ts_ns = (int64_t)item->entry.ts_ns - drain->options.clock_offset_ns,
        .head.span_id = range->span_id,
        .head.pid = drain->options.pid,
        .head.tid = item->tid,
        .name = item_name(begin),
        .domain = chunks_name(&drain->chunks, begin->entry.domain),
        .category_name = chunks_name(&drain->chunks, begin->details.category_name),
        .hits = item->hits,
        .details = begin->details,
    };
    struct xp_template_key key = {.entry_type = (__u8)begin->entry.type, .phase = phase};
    if (drain->options.end_cost_ns && are_valid_hits(record.hits))
        key.parts |= XP_WITH_HITS;
    if (begin->entry.domain)
        key.parts |= XP_WITH_DOMAIN;
    if (begin->entry.flags & XP_NAME_IS_CUT)
        key.parts |= XP_WITH_CUT_NAME;
    if (phase != XP_PHASE_END)
        add_details(&key, begin);
    write_event(drain, key, range->selection, &record, sizeof(record));
}

/* Writes a mark, or opens a range. Under a minimum duration, a begin waits for its end. */
static void begin_or_mark(struct xp_agent_drain *drain, const struct item *item) {
    bool is_mark = item->entry.type == XP_ENTRY_MARK;
    struct range unkept, *range = is_mark ? NULL : open_ranges_add(&drain->open, item);
    if (!range) {
        range = &unkept;
        range->begin = *item;
    }
    range->selection = selection_of(drain, item);
    range->span_id = is_mark || !range->selection ? 0 : ++drain->last_span_id;
    if (item->entry.flags & XP_NAME_IS_LOST)
        drain->names_lost++;
    if (range->selection && (item->entry.flags & XP_NAME_IS_CUT))
        drain->names_cut++;
    if (is_mark)
        write_nvtx(drain, XP_PHASE_INSTANT, range, item);
    else if (!drain->options.min_duration_ns)
        write_nvtx(drain, XP_PHASE_BEGIN, range, item);
}

/* Closes the range that an end belongs to. Returns false if its begin is not known. */
static bool close_range(struct xp_agent_drain *drain, const struct item *end) {
    struct range *range = open_ranges_take(&drain->open, end);
    if (!range)
        return false;
    uint64_t least_ns = drain->options.min_duration_ns;
    if (!least_ns) {
        write_nvtx(drain, XP_PHASE_END, range, end);
    } else if (end->entry.ts_ns >= range->begin.entry.ts_ns + least_ns) {
        write_nvtx(drain, XP_PHASE_BEGIN, range, &range->begin);
        write_nvtx(drain, XP_PHASE_END, range, end);
    } else if (range->selection) {
        drain->too_short++;
    }
    open_ranges_release(&drain->open, range);
    return true;
}

/* Counts an end that has no begin. If nothing was lost, the program caused it, as by ending a range
 * twice. */
static void count_lone_end(struct xp_agent_drain *drain) {
    if (__atomic_load_n(&drain->chunks.ring->dropped, __ATOMIC_RELAXED) || drain->open.forgotten)
        drain->ends_of_dropped++;
    else
        drain->stray_ends++;
}

/* Closes a range, or else keeps its end for later if the start may yet come from another thread. */
static void end_range(struct xp_agent_drain *drain, const struct item *end) {
    if (close_range(drain, end))
        return;
    if (end->entry.type == XP_ENTRY_POP) {
        count_lone_end(drain);
        return;
    }
    struct early_end *early = drain->early_count < MOST_EARLY_ENDS ? malloc(sizeof(*early)) : NULL;
    if (!early) {
        drain->ends_of_dropped++;
        return;
    }
    *early = (struct early_end){drain->early, *end, false};
    drain->early = early;
    drain->early_count++;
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

void take_nvtx(struct xp_agent_drain *drain, struct item *item) {
    const struct xp_entry *entry = &item->entry;
    item->tid = tid_to_write(drain, item->thread, item->tid);
    struct xp_hit_totals *hits = &drain->nvtx_hits[item->thread];
    bool is_begin = entry->type == XP_ENTRY_PUSH || entry->type == XP_ENTRY_START;
    item->hits = *hits;
    hits->count++;
    hits->cost_ns += is_begin ? drain->options.begin_cost_ns : drain->options.end_cost_ns;
    if (entry->type == XP_ENTRY_POP || entry->type == XP_ENTRY_END)
        end_range(drain, item);
    else
        begin_or_mark(drain, item);
}
