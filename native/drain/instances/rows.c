/* SPDX-License-Identifier: Apache-2.0 */
#include "rows.h"

#include <stdlib.h>
#include <string.h>

#include "../json.h"

struct row {
    struct entry entry;
    struct xp_row figures;
};

struct interval {
    struct entry entry;
    uint64_t number;
    struct table rows;
    size_t group_count;
    struct xp_interval_counts counts;
};

static inline void add_literal(struct buffer *buffer, const char *literal) {
    buffer_add(buffer, literal, strlen(literal));
}

static void add_integer(struct buffer *buffer, int64_t integer) {
    /* The number may be written in steps that go beyond its end. */
    char text[2 * JSON_INTEGER_MAX] = ",";
    buffer_add(buffer, text, (size_t)(json_signed(text + 1, integer) - text));
}

static void add_field(struct buffer *buffer, struct text field) {
    add_literal(buffer, ",");
    if (field.size)
        buffer_add(buffer, field.start, field.size);
    else
        add_literal(buffer, "null");
}

/* Returns the event under whose thread an instance is shown. */
static const struct note *first_note(const struct instance *instance) {
    return instance->start.note ? instance->start.note : instance->end.note;
}

/* Finds an instance's values, of which the start's win, and its place, which is that of its end. */
static void find_kept_fields(const struct instance *instance, struct text *fields) {
    const struct side *start = &instance->start, *end = &instance->end;
    for (int field = 0; field < XP_VALUE_FIELDS; field++) {
        fields[field] = span_field(start->span, field);
        if (end->span != start->span)
            fields[field] = first_known(fields[field], span_field(end->span, field));
    }
    for (int field = XP_FIELD_DEVICE; field <= XP_FIELD_STREAM; field++)
        fields[field] = first_known(note_field(end->note, field), note_field(start->note, field));
    fields[XP_FIELD_NAME] = note_field(first_note(instance), XP_FIELD_NAME);
}

static uint32_t label_of(const struct rows *rows, const struct instance *instance) {
    if (!instance->is_pair)
        return first_note(instance)->label;
    if (!rows->grouping.pairs_by_label)
        return 0;
    return (instance->end.note ? instance->end.note : instance->start.note)->label;
}

/* Returns the number of the interval in which an instance ends, even if that has been taken. */
static uint64_t number_at_end(const struct rows *rows, const struct instance *instance) {
    const struct note *last = instance->end.note ? instance->end.note : instance->start.note;
    if (!rows->interval_ns)
        return 0;
    /* The time of its arrival stands in for one that means nothing on the host's clock. */
    int64_t end_ns = last->has_own_clock || last->ts_ns > rows->now_ns ? rows->now_ns : last->ts_ns;
    if (end_ns < rows->origin_ns)
        return 0;
    return ((uint64_t)end_ns - (uint64_t)rows->origin_ns) / rows->interval_ns;
}

/* Returns the interval with a number, which it makes if need be, or NULL if memory is short. */
static struct interval *interval_numbered(struct rows *rows, uint64_t number) {
    if (rows->latest && rows->latest->number == number)
        return rows->latest;
    struct text key = {(const char *)&number, sizeof(number)};
    struct interval *interval = table_find(&rows->intervals, key);
    if (!interval)
        interval = table_add(&rows->intervals, key, sizeof(*interval));
    if (interval)
        interval->number = number;
    else
        rows->text.is_out_of_memory = true;
    return rows->latest = interval;
}

static struct row *add_row(struct rows *rows, struct interval *interval) {
    struct row *row = table_add(&interval->rows, buffer_text(&rows->text), sizeof(*row));
    if (row)
        row->figures.min_ns = UINT64_MAX;
    else
        rows->text.is_out_of_memory = true;
    return row;
}

/* Returns an instance's row, which is that for the rest if no new group may be made. */
static struct row *row_of(struct rows *rows, struct interval *interval,
                          const struct instance *instance, const struct text *fields) {
    const struct xp_grouping *grouping = &rows->grouping;
    struct buffer *key = &rows->text;
    key->size = 0;
    add_literal(key, instance->is_pair ? "[true" : "[false");
    add_integer(key, label_of(rows, instance));
    size_t size_for_rest = key->size;
    if (grouping->by_pid)
        add_integer(key, first_note(instance)->pid);
    if (grouping->by_tid)
        add_integer(key, first_note(instance)->tid);
    for (uint32_t bits = grouping->by_fields; bits; bits &= bits - 1)
        add_field(key, fields[__builtin_ctz(bits)]);
    add_literal(key, "]");
    if (key->is_out_of_memory)
        return NULL;
    struct row *row = table_find(&interval->rows, buffer_text(key));
    if (row)
        return row;
    if (interval->group_count < grouping->most_groups) {
        interval->group_count++;
        return add_row(rows, interval);
    }
    key->size = size_for_rest;
    add_literal(key, "]");
    row = table_find(&interval->rows, buffer_text(key));
    return row ? row : add_row(rows, interval);
}

static bool is_slower(const struct xp_slow *one, const struct xp_slow *other) {
    if (one->latency_ns != other->latency_ns)
        return one->latency_ns > other->latency_ns;
    if (one->start_ns != other->start_ns)
        return one->start_ns < other->start_ns;
    return one->pid != other->pid ? one->pid < other->pid : one->tid < other->tid;
}

/* Gives a slow instance its text. Returns false if memory is short. */
static bool describe(struct xp_slow *slow, const struct text *fields, struct buffer *text) {
    text->size = 0;
    add_literal(text, "[");
    buffer_add(text, fields[XP_FIELD_NAME].start, fields[XP_FIELD_NAME].size);
    for (int field = 0; field < XP_VALUE_FIELDS; field++) {
        add_literal(text, ",[");
        buffer_add(text, fields[field].start, fields[field].size);
        add_literal(text, "]");
    }
    add_literal(text, "]");
    if (text->is_out_of_memory || !(slow->text = malloc(text->size))) {
        text->is_out_of_memory = true;
        return false;
    }
    memcpy(slow->text, text->start, text->size);
    slow->text_size = (uint32_t)text->size;
    return true;
}

static void keep_if_slow(struct rows *rows, struct xp_row *row, struct xp_slow slow,
                         const struct text *fields) {
    uint32_t most = rows->grouping.slowest, place = row->slow_count;
    while (place && is_slower(&slow, &row->slowest[place - 1]))
        place--;
    if (place >= most || !describe(&slow, fields, &rows->text))
        return;
    if (row->slow_count == most)
        free(row->slowest[--row->slow_count].text);
    memmove(&row->slowest[place + 1], &row->slowest[place],
            (row->slow_count++ - place) * sizeof(slow));
    row->slowest[place] = slow;
}

static void add_latency(struct xp_row *row, uint64_t ns) {
    row->count++;
    row->total_carries += __builtin_add_overflow(row->total_ns, ns, &row->total_ns);
    row->min_ns = ns < row->min_ns ? ns : row->min_ns;
    row->max_ns = ns > row->max_ns ? ns : row->max_ns;
    /* These are the buckets of the collectors' own totals. See `Bucket.from_counts`. */
    int shift =
        ns >> (XP_TOTAL_BUCKET_BITS + 1) ? 63 - XP_TOTAL_BUCKET_BITS - __builtin_clzll(ns) : 0;
    uint64_t bucket = ((uint64_t)shift << XP_TOTAL_BUCKET_BITS) + (ns >> shift);
    row->buckets[bucket < XP_TOTAL_BUCKETS ? bucket : XP_TOTAL_BUCKETS - 1]++;
}

/* Adds the probe hits between two events, if both have their thread's running totals. */
static void add_hits(struct xp_row *row, const struct note *start, const struct note *end) {
    if (start->pid != end->pid || start->tid != end->tid || start->probe_hits < 0 ||
        start->probe_ns < 0 || end->probe_hits < start->probe_hits ||
        end->probe_ns < start->probe_ns)
        return;
    row->count_with_hits++;
    row->probe_hits += (uint64_t)(end->probe_hits - start->probe_hits);
    row->probe_ns += (uint64_t)(end->probe_ns - start->probe_ns);
}

struct xp_row *rows_add(struct rows *rows, const struct instance *instance) {
    const struct note *start = instance->start.note, *end = instance->end.note;
    uint64_t latency_ns = start && end ? (uint64_t)end->ts_ns - (uint64_t)start->ts_ns : 0;
    if (start && end && latency_ns < rows->grouping.min_duration_ns)
        return NULL;
    uint64_t number = number_at_end(rows, instance);
    bool is_late = number < rows->first_open, is_whole = (start && end) || instance->is_instant;
    struct interval *interval = interval_numbered(rows, is_late ? rows->first_open : number);
    if (!interval)
        return NULL;
    struct text fields[XP_KEPT_FIELDS];
    find_kept_fields(instance, fields);
    if (!conditions_hold(&rows->conditions, fields)) {
        interval->counts.failed_where += is_whole;
        return NULL;
    }
    interval->counts.late += is_late && is_whole;
    struct row *found = row_of(rows, interval, instance, fields);
    if (!found)
        return NULL;
    struct xp_row *row = &found->figures;
    if (instance->is_instant) {
        row->instants++;
    } else if (!end) {
        row->unmatched_starts++;
    } else if (!start) {
        row->unmatched_ends++;
    } else {
        add_latency(row, latency_ns);
        add_hits(row, start, end);
        row->errors += end->outcome == OUTCOME_ERROR;
        row->tail_calls += end->outcome == OUTCOME_TAIL_CALL;
        struct xp_slow slow = {latency_ns, start->ts_ns, start->pid, start->tid, NULL, 0};
        keep_if_slow(rows, row, slow, fields);
    }
    return row;
}

uint64_t rows_latest_interval(const struct rows *rows) {
    return rows->latest->number;
}

static void remove_interval(struct rows *rows, struct interval *interval) {
    for (struct entry *entry = interval->rows.oldest; entry; entry = entry->newer) {
        struct xp_row *row = &((struct row *)entry)->figures;
        for (uint32_t place = 0; place < row->slow_count; place++)
            free(row->slowest[place].text);
    }
    table_clear(&interval->rows);
    table_remove(&rows->intervals, &interval->entry);
    rows->latest = NULL;
}

void rows_take(struct rows *rows, uint64_t until, xp_on_row *on_row,
               struct xp_interval_counts *counts) {
    *counts = (struct xp_interval_counts){0};
    for (struct entry *next = rows->intervals.oldest; next;) {
        struct interval *interval = (struct interval *)next;
        next = next->newer;
        if (interval->number >= until)
            continue;
        for (const struct entry *row = interval->rows.oldest; row; row = row->newer)
            on_row(row->key.start, row->key.size, &((const struct row *)row)->figures);
        counts->failed_where += interval->counts.failed_where;
        counts->late += interval->counts.late;
        remove_interval(rows, interval);
    }
    if (until > rows->first_open)
        rows->first_open = until;
}

void rows_deinit(struct rows *rows) {
    while (rows->intervals.oldest)
        remove_interval(rows, (struct interval *)rows->intervals.oldest);
    table_clear(&rows->intervals);
    conditions_deinit(&rows->conditions);
    free(rows->text.start);
}
