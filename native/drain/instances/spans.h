/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps what is needed of an event once its batch has gone, and joins the two ends of a span. */
#ifndef XPROBE_SPANS_H
#define XPROBE_SPANS_H

#include "fields.h"

enum outcome { OUTCOME_PLAIN, OUTCOME_ERROR, OUTCOME_TAIL_CALL };

/* Holds one event. */
struct note {
    int64_t ts_ns;
    int64_t pid;
    int64_t tid;
    int64_t probe_hits; /* These two are negative if the event lacks them. */
    int64_t probe_ns;
    uint32_t label; /* See xp_role. */
    uint8_t outcome;
    bool has_own_clock;
    bool is_selected; /* -e selects it. */
    uint32_t field_ends[XP_KEPT_FIELDS];
    char field_texts[];
};

/* Holds the ends of a span that have come so far. An instant is a span with only a begin. */
struct span {
    struct note *begin, *end;
    uint32_t references;
    bool is_open;     /* Its other end may yet come. */
    bool was_hurried; /* It was made part of a pair without the values of its end. */
};

/* Identifies a span among those of a recording. It has no padding, so that it can be a key. */
struct span_key {
    uint64_t span_id;
    int64_t pid;
    uint64_t kind;
};

static inline struct span_key span_key_of(const struct xp_index_entry *entry) {
    return (struct span_key){entry->span_id, entry->pid, entry->kind};
}

/* Copies an event's time, place and kept fields. Returns NULL if memory is short. */
struct note *note_create(const struct xp_index_entry *entry, const struct text *fields);
struct text note_field(const struct note *note, int field);

/* Returns a span with no end as yet and with one reference, or NULL if memory is short. */
struct span *span_create(void);
/* Drops a reference. The last one frees the span and its notes. */
void span_release(struct span *span);
size_t span_bytes(const struct span *span);
/* Returns a field of the span's begin, or if that lacks it, of its end. */
struct text span_field(const struct span *span, int field);

/* Returns the first of two values, unless that is missing. */
static inline struct text first_known(struct text first, struct text second) {
    return first.size ? first : second;
}

#endif
