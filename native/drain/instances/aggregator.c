/* SPDX-License-Identifier: Apache-2.0 */
#include "aggregator.h"

#include <stdlib.h>

enum { MOST_ROLE_BYTES = 8 << 20 };

_Static_assert(XP_VALUE_FIELDS <= 8, "awaited_fields has a bit for each value");

struct known_role {
    struct entry entry;
    struct xp_role role;
};

/* Holds a span of which one end has come. That may be either, as threads are read in turn. */
struct open_span {
    struct entry entry;
    struct span *span;
};

struct xp_aggregator {
    struct xp_aggregation aggregation;
    struct table roles;
    struct table open;
    struct keys keys;
    struct rows rows;
    struct buffer scratch;
    int64_t complete_ns;
    uint64_t too_many_open_spans;
    uint64_t hurried_spans;
    bool is_out_of_memory;
};

struct xp_aggregator *xp_aggregator_create(const struct xp_aggregation *aggregation) {
    struct xp_aggregator *aggregator = calloc(1, sizeof(*aggregator));
    if (!aggregator)
        return NULL;
    aggregator->aggregation = *aggregation;
    aggregator->rows.grouping = aggregation->grouping;
    aggregator->rows.conditions.reading = aggregation->reading;
    aggregator->keys.keying = aggregation->keying;
    aggregator->keys.rows = &aggregator->rows;
    aggregator->complete_ns = INT64_MIN;
    return aggregator;
}

void xp_aggregator_destroy(struct xp_aggregator *aggregator) {
    for (struct entry *entry = aggregator->open.oldest; entry; entry = entry->newer)
        span_release(((struct open_span *)entry)->span);
    table_clear(&aggregator->open);
    table_clear(&aggregator->roles);
    keys_deinit(&aggregator->keys);
    rows_deinit(&aggregator->rows);
    free(aggregator->scratch.start);
    free(aggregator);
}

void xp_aggregator_progress(const struct xp_aggregator *aggregator, struct xp_progress *progress) {
    *progress = aggregator->keys.progress;
}

void xp_aggregator_split(struct xp_aggregator *aggregator, __s64 origin_ns, __u64 interval_ns) {
    aggregator->rows.origin_ns = origin_ns;
    aggregator->rows.interval_ns = interval_ns;
}

void xp_aggregator_note_time(struct xp_aggregator *aggregator, __s64 now_ns) {
    aggregator->rows.now_ns = now_ns;
}

static bool has_memory(const struct xp_aggregator *aggregator) {
    return !aggregator->is_out_of_memory && !aggregator->scratch.is_out_of_memory &&
           !keys_are_out_of_memory(&aggregator->keys) && !rows_are_out_of_memory(&aggregator->rows);
}

static struct xp_role role_of(struct xp_aggregator *aggregator, uint32_t kind, struct text line,
                              const struct text *fields) {
    struct table *roles = &aggregator->roles;
    struct buffer *key = &aggregator->scratch;
    key->size = 0;
    buffer_add(key, &kind, sizeof(kind));
    for (int field = XP_FIELD_DEVICE; field <= XP_FIELD_FACET; field++) {
        buffer_add(key, fields[field].start, fields[field].size);
        buffer_add(key, ",", 1);
    }
    struct xp_role role = {0};
    if (key->is_out_of_memory)
        return role;
    struct known_role *known = table_find(roles, buffer_text(key));
    if (known)
        return known->role;
    while (roles->bytes > MOST_ROLE_BYTES)
        table_remove(roles, roles->oldest);
    aggregator->aggregation.on_new_event(line.start, line.size, &role);
    if ((known = table_add(roles, buffer_text(key), sizeof(*known))))
        known->role = role;
    return role;
}

/* Says how a span ended, as the SQL macro `outcome_of` does. */
static enum outcome outcome_of(struct xp_role role, const struct text *fields) {
    __int128 returned;
    /* The kernel's own codes from -512 to -516 mean "restart", and never reach a program. */
    if (role.can_fail && read_integer(fields[XP_FIELD_RET], &returned) && returned < 0 &&
        returned >= -4095 && (returned > -512 || returned < -516))
        return OUTCOME_ERROR;
    struct text tail_call = fields[XP_FIELD_TAIL_CALL];
    bool is_tail_call = role.can_tail_call && tail_call.size && tail_call.start[0] == 't';
    return is_tail_call ? OUTCOME_TAIL_CALL : OUTCOME_PLAIN;
}

/* Counts a span to which nothing more will be added, if -e selects it. */
static void count_span(struct xp_aggregator *aggregator, struct span *span, bool is_instant) {
    struct instance instance = {{span, span->begin}, {span, span->end}, .is_instant = is_instant};
    if ((span->begin ? span->begin : span->end)->is_selected)
        rows_add(&aggregator->rows, &instance);
}

static void close_span(struct xp_aggregator *aggregator, struct open_span *open) {
    open->span->is_open = false;
    count_span(aggregator, open->span, false);
    span_release(open->span);
    table_remove(&aggregator->open, &open->entry);
}

/* Says whether an event is the missing end of a span. An id may be used again after a lone end. */
static bool completes(const struct span *span, const struct note *note, bool is_end) {
    const struct note *begin = is_end ? span->begin : note, *end = is_end ? note : span->end;
    return begin && end && begin->ts_ns <= end->ts_ns && begin->has_own_clock == end->has_own_clock;
}

static void open_span(struct xp_aggregator *aggregator, struct span *span, struct text key) {
    struct open_span *open = table_add(&aggregator->open, key, sizeof(*open));
    if (!open) {
        aggregator->is_out_of_memory = true;
        return;
    }
    open->span = span;
    span->references++;
    span->is_open = true;
    table_charge(&aggregator->open, &open->entry, (int64_t)span_bytes(span));
    while (aggregator->open.bytes > aggregator->aggregation.most_open_span_bytes) {
        aggregator->too_many_open_spans++;
        close_span(aggregator, (struct open_span *)aggregator->open.oldest);
    }
}

/* Gives a note to its span. Returns a reference to the span, or NULL if memory is short. */
static struct span *join(struct xp_aggregator *aggregator, const struct xp_index_entry *entry,
                         struct note *note, bool is_one_ended) {
    bool is_end = entry->phase == XP_PHASE_END, is_instant = entry->phase == XP_PHASE_INSTANT;
    bool is_whole = is_instant || is_one_ended;
    struct span_key identity = span_key_of(entry);
    struct text key = {(const char *)&identity, sizeof(identity)};
    struct open_span *open = is_whole ? NULL : table_find(&aggregator->open, key);
    if (open && completes(open->span, note, is_end)) {
        struct span *span = open->span;
        span->references++;
        *(is_end ? &span->end : &span->begin) = note;
        aggregator->hurried_spans += span->was_hurried;
        close_span(aggregator, open);
        return span;
    }
    struct span *span = span_create();
    if (!span)
        return NULL;
    *(is_end ? &span->end : &span->begin) = note;
    if (is_whole)
        count_span(aggregator, span, is_instant);
    else
        open_span(aggregator, span, key);
    return span;
}

static void add_event(struct xp_aggregator *aggregator, const struct xp_index_entry *entry,
                      struct text line) {
    struct text fields[XP_FIELDS];
    find_fields(aggregator->aggregation.reading.steps, line, fields, &aggregator->scratch);
    struct xp_role role = role_of(aggregator, entry->kind, line, fields);
    struct note *note = note_create(entry, fields);
    struct span *span = NULL;
    unsigned phase = 1u << entry->phase;
    bool is_span_end = entry->phase == XP_PHASE_END;
    if (note) {
        note->label = role.label;
        note->is_selected = role.selected_phases & phase;
        note->outcome = is_span_end ? outcome_of(role, fields) : OUTCOME_PLAIN;
        span = join(aggregator, entry, note, role.is_one_ended);
    }
    if (!span) {
        free(note);
        aggregator->is_out_of_memory = true;
        return;
    }
    struct waiting event = {
        .ts_ns = entry->ts_ns,
        .span = span,
        .awaited_fields = role.awaited_fields,
        .is_span_end = is_span_end,
    };
    /* An event that is on both sides ends one pair before it starts the next. */
    if (role.end_phases & phase)
        keys_add(&aggregator->keys, event);
    event.is_start = true;
    if (role.start_phases & phase)
        keys_add(&aggregator->keys, event);
    span_release(span);
}

bool xp_aggregator_add(struct xp_aggregator *aggregator, const char *lines,
                       const struct xp_index_entry *index, __u64 count) {
    for (__u64 at = 0; at < count; lines += index[at].size, at++)
        add_event(aggregator, &index[at], (struct text){lines, index[at].size});
    return xp_aggregator_advance(aggregator, aggregator->complete_ns);
}

bool xp_aggregator_note_loss(struct xp_aggregator *aggregator, __s64 first_ns, __s64 last_ns) {
    keys_note_loss(&aggregator->keys, first_ns, last_ns);
    return has_memory(aggregator);
}

bool xp_aggregator_advance(struct xp_aggregator *aggregator, __s64 complete_ns) {
    aggregator->complete_ns = complete_ns;
    keys_advance(&aggregator->keys, complete_ns);
    return has_memory(aggregator);
}

bool xp_aggregator_end(struct xp_aggregator *aggregator) {
    while (aggregator->open.oldest)
        close_span(aggregator, (struct open_span *)aggregator->open.oldest);
    keys_finish(&aggregator->keys);
    return has_memory(aggregator);
}

bool xp_aggregator_take(struct xp_aggregator *aggregator, __u64 until, xp_on_row *on_row,
                        struct xp_aggregate_counts *counts) {
    *counts = (struct xp_aggregate_counts){
        .keys = aggregator->keys.counts,
        .too_many_open_spans = aggregator->too_many_open_spans,
        .hurried_spans = aggregator->hurried_spans,
    };
    if (has_memory(aggregator))
        rows_take(&aggregator->rows, until, on_row, &counts->taken);
    return has_memory(aggregator);
}
