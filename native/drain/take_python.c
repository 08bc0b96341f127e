/* SPDX-License-Identifier: Apache-2.0 */
/* Filters an entry from Python, and writes it into the batch. The agent has paired the ends. */
#include "agent_state.h"
#include "core/hash.h"
#include "nvtx_line.h"

static uint32_t verdict_on(struct xp_agent_drain *drain, const struct happening *happening) {
    const struct xp_entry *entry = &happening->entry;
    struct chars name = nvtx_name(happening);
    uint64_t named = entry->text_bytes ? xp_hash(name.start, name.size) : entry->name;
    uint64_t key = xp_mix(xp_mix(named) ^ (uint64_t)entry->domain << 8 ^ entry->type);
    return verdict_for(drain, key << 1 | 1, entry, name);
}

static char *write_kind(char *out, const struct xp_entry *entry) {
    switch (entry->type) {
    case XP_ENTRY_CALL:
        out = PUT(out, "{\"kind\":\"python\"");
        break;
    case XP_ENTRY_GC:
        out = PUT(out, "{\"kind\":\"gc\"");
        break;
    case XP_ENTRY_SPAN:
        out = PUT(out, "{\"kind\":\"span\"");
        break;
    default:
        return PUT(out, "{\"kind\":\"mark\",\"phase\":\"instant\"");
    }
    return entry->flags & XP_IS_END ? PUT(out, ",\"phase\":\"end\"")
                                    : PUT(out, ",\"phase\":\"begin\"");
}

static char *write_attrs(char *out, const struct chunks *chunks,
                         const struct happening *happening) {
    const struct xp_entry *entry = &happening->entry;
    char *without_attrs = out, *first_attr = out = PUT(out, ",\"attrs\":{");
    if (entry->domain)
        out = PUT(write_chars(PUT(out, "\"main\":"), chunks_name(chunks, entry->domain)), ",");
    if (entry->flags & XP_IS_ASYNC)
        out = PUT(out, "\"async\":true,");
    if (entry->type == XP_ENTRY_GC)
        out = PUT(json_unsigned(PUT(out, "\"generation\":"), happening->details.category), ",");
    if (entry->type == XP_ENTRY_GC && entry->flags & XP_IS_END)
        out = PUT(json_unsigned(PUT(out, "\"collected\":"), happening->details.payload), ",");
    return out == first_attr ? PUT(without_attrs, "}\n") : PUT(out - 1, "}}\n");
}

void take_python(struct xp_agent_drain *drain, const struct happening *happening) {
    struct xp_agent_batch *batch = drain->batch;
    const struct xp_entry *entry = &happening->entry;
    bool is_mark = entry->type == XP_ENTRY_PYTHON_MARK,
         is_end = is_mark || entry->flags & XP_IS_END;
    uint32_t verdict = verdict_on(drain, happening);
    if (!(verdict & (is_end ? XP_TAKE_END : XP_TAKE_BEGIN)))
        return;
    drain->names_cut += is_end && entry->flags & XP_NAME_IS_CUT;
    note_shape(drain, PYTHON_SHAPES + (entry->type << 3 | is_end << 2 |
                                       !(entry->flags & XP_IS_ASYNC) << 1 | !entry->domain));
    char *out = write_kind(drain->lines + batch->bytes, entry);
    out = json_signed(PUT(out, ",\"ts_ns\":"),
                      (int64_t)entry->ts_ns - drain->options.clock_offset_ns);
    out = json_unsigned(PUT(out, ",\"pid\":"), drain->options.pid);
    out = json_unsigned(PUT(out, ",\"tid\":"),
                        tid_to_write(drain, happening->thread, happening->tid));
    out = write_chars(PUT(out, ",\"name\":"), nvtx_name(happening));
    if (!is_mark)
        out = json_unsigned(PUT(out, ",\"span_id\":"), drain->options.first_span_id + entry->id);
    if (entry->flags & XP_HAS_DETAILS && entry->type != XP_ENTRY_GC)
        out = write_hits(out, happening->details.category, happening->details.payload);
    batch->bytes = (uint64_t)(write_attrs(out, &drain->chunks, happening) - drain->lines);
    batch->events++;
    batch->samples += !!(verdict & (is_end ? XP_COUNT_END : XP_COUNT_BEGIN));
}
