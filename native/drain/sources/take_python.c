/* SPDX-License-Identifier: Apache-2.0 */
#include "take_python.h"

#include "core/hash.h"
#include "take_values.h"

static uint32_t selection_of(struct xp_agent_drain *drain, const struct xp_entry *entry,
                             struct xp_chars name) {
    uint64_t name_key = entry->text_bytes ? xp_hash(name.start, name.size) : entry->name;
    uint64_t key = xp_mix(xp_mix(name_key) ^ (uint64_t)entry->domain << 8 ^ entry->type);
    return selection_for(drain, key << 1 | 1, entry, name);
}

static enum xp_phase phase_of(const struct xp_entry *entry) {
    if (entry->type == XP_ENTRY_PYTHON_MARK)
        return XP_PHASE_INSTANT;
    return entry->flags & XP_IS_END ? XP_PHASE_END : XP_PHASE_BEGIN;
}

void take_python(struct xp_agent_drain *drain, const struct item *item) {
    const struct xp_entry *entry = &item->entry;
    const struct xp_agent_options *options = &drain->options;
    struct xp_chars name = item_name(item);
    struct xp_template_key key = {.entry_type = (__u8)entry->type, .phase = phase_of(entry)};
    uint32_t selection = selection_of(drain, entry, name);
    if (!should_write(drain, selection, key.phase))
        return;
    if (key.phase != XP_PHASE_BEGIN && (entry->flags & XP_NAME_IS_CUT))
        drain->names_cut++;

    /* The details mean one thing for a collection, and another for the rest. See protocol.h. */
    struct xp_python_record record = {
        .head.ts_ns = (int64_t)entry->ts_ns - options->clock_offset_ns,
        .head.span_id = options->first_span_id + entry->id,
        .head.pid = options->pid,
        .head.tid = tid_to_write(drain, item->thread, item->tid),
        .name = name,
        .hits = {item->details.category, item->details.payload},
        .generation = item->details.category,
        .collected = item->details.payload,
    };
    if (entry->type != XP_ENTRY_GC && (entry->flags & XP_HAS_DETAILS) &&
        are_valid_hits(record.hits))
        key.parts |= XP_WITH_HITS;
    if (entry->flags & XP_IS_ASYNC)
        key.parts |= XP_WITH_ASYNC;
    if (entry->domain) {
        key.parts |= XP_WITH_DOMAIN;
        record.main = chunks_name(&drain->chunks, entry->domain);
    }
    if (!item->values.size || entry->type != XP_ENTRY_CALL)
        return write_event(drain, key, selection, &record, sizeof(record));
    /* The template has holes only for the values that are filled in. */
    struct xp_call_record call;
    call.python = record;
    key.subtype = take_values(drain, item->values, call.values);
    write_event(drain, key, selection, &call, sizeof(call));
}
