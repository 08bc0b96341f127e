/* SPDX-License-Identifier: Apache-2.0 */
#include "nvtx_line.h"

#include <stdio.h>
#include <string.h>

#define CHARS(literal) ((struct chars){literal, sizeof(literal) - 1})

struct chars nvtx_name(const struct happening *named) {
    if (named->name.size)
        return named->name;
    return named->entry.flags & XP_NAME_IS_LOST ? CHARS("(name lost)") : CHARS("(unnamed)");
}

static char *write_payload(char *out, const struct xp_details *details) {
    union {
        uint64_t bits;
        double wide;
        float narrow;
    } value = {details->payload};
    switch (details->payload_type) {
    case XP_PAYLOAD_INT64:
        return json_signed(out, (int64_t)value.bits);
    case XP_PAYLOAD_INT32:
        return json_signed(out, (int32_t)value.bits);
    case XP_PAYLOAD_DOUBLE:
        return json_real(out, value.wide, false);
    case XP_PAYLOAD_FLOAT:
        return json_real(out, value.narrow, true);
    default:
        return json_unsigned(out, value.bits);
    }
}

/* Each attribute ends in a comma. */
static char *write_details(char *out, const struct chunks *chunks, const struct happening *named) {
    const struct xp_details *details = &named->details;
    if (details->category)
        out = PUT(json_unsigned(PUT(out, "\"category\":"), details->category), ",");
    if (details->category_name)
        out = PUT(write_chars(PUT(out, "\"category_name\":"),
                              chunks_name(chunks, details->category_name)),
                  ",");
    if (named->entry.flags & XP_HAS_COLOR)
        out = PUT(json_unsigned(PUT(out, "\"color\":"), details->color), ",");
    if (details->payload_type)
        out = PUT(write_payload(PUT(out, "\"payload\":"), details), ",");
    return out;
}

char *nvtx_write_line(char *out, const struct chunks *chunks, const struct nvtx_line *line) {
    const struct xp_entry *entry = &line->named->entry;
    out = PUT(out, "{\"kind\":\"nvtx\",\"phase\":\"");
    out = line->phase == PHASE_BEGIN ? PUT(out, "begin")
          : line->phase == PHASE_END ? PUT(out, "end")
                                     : PUT(out, "instant");
    out = json_signed(PUT(out, "\",\"ts_ns\":"), line->ts_ns);
    out = json_unsigned(PUT(out, ",\"pid\":"), line->pid);
    out = json_unsigned(PUT(out, ",\"tid\":"), line->tid);
    out = write_chars(PUT(out, ",\"name\":"), nvtx_name(line->named));
    if (line->phase != PHASE_INSTANT)
        out = json_unsigned(PUT(out, ",\"span_id\":"), line->span_id);
    if (line->hits)
        out = write_hits(out, line->hits->count, line->hits->cost_ns);
    char *without_attrs = out, *first_attr = out = PUT(out, ",\"attrs\":{");
    if (entry->domain)
        out = PUT(write_chars(PUT(out, "\"domain\":"), chunks_name(chunks, entry->domain)), ",");
    if (entry->type == XP_ENTRY_START)
        out = PUT(out, "\"async\":true,");
    if (entry->flags & XP_NAME_IS_CUT)
        out = PUT(out, "\"name_truncated\":true,");
    if (line->phase != PHASE_END)
        out = write_details(out, chunks, line->named);
    return out == first_attr ? PUT(without_attrs, "}\n") : PUT(out - 1, "}}\n");
}
