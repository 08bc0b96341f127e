/* SPDX-License-Identifier: Apache-2.0 */
#include "spans.h"

#include <stdlib.h>
#include <string.h>

static int64_t total_in(struct text field) {
    __int128 total;
    return read_integer(field, &total) && total >= 0 && total <= INT64_MAX ? (int64_t)total : -1;
}

struct note *note_create(const struct xp_index_entry *entry, const struct text *fields) {
    size_t size = 0;
    for (int field = 0; field < XP_KEPT_FIELDS; field++)
        size += fields[field].size;
    struct note *note = size <= UINT32_MAX ? malloc(sizeof(*note) + size) : NULL;
    if (!note)
        return NULL;
    *note = (struct note){
        .ts_ns = entry->ts_ns,
        .pid = entry->pid,
        .tid = entry->tid,
        .probe_hits = total_in(fields[XP_FIELD_PROBE_HITS]),
        .probe_ns = total_in(fields[XP_FIELD_PROBE_NS]),
        .has_own_clock = entry->flags & XP_EVENT_HAS_OWN_CLOCK,
    };
    uint32_t end = 0;
    for (int field = 0; field < XP_KEPT_FIELDS; field++) {
        if (fields[field].size)
            memcpy(note->field_texts + end, fields[field].start, fields[field].size);
        note->field_ends[field] = end += fields[field].size;
    }
    return note;
}

struct text note_field(const struct note *note, int field) {
    if (!note)
        return (struct text){0};
    uint32_t start = field ? note->field_ends[field - 1] : 0;
    return (struct text){note->field_texts + start, note->field_ends[field] - start};
}

static size_t note_bytes(const struct note *note) {
    return note ? sizeof(*note) + note->field_ends[XP_KEPT_FIELDS - 1] : 0;
}

struct span *span_create(void) {
    struct span *span = malloc(sizeof(*span));
    if (span)
        *span = (struct span){.references = 1};
    return span;
}

void span_release(struct span *span) {
    if (!span || --span->references)
        return;
    free(span->begin);
    free(span->end);
    free(span);
}

size_t span_bytes(const struct span *span) {
    return sizeof(*span) + note_bytes(span->begin) + note_bytes(span->end);
}

struct text span_field(const struct span *span, int field) {
    if (!span)
        return (struct text){0};
    return first_known(note_field(span->begin, field), note_field(span->end, field));
}
