/* SPDX-License-Identifier: Apache-2.0 */
#include "where_filter.h"

#include <stdlib.h>
#include <string.h>

#include "spans.h"

enum verdict {
    PASSES,
    FAILS,
    /* It fails only for want of a value. The analysis decides on that, so it is written, but it
     * does not count towards --samples. */
    LACKS_VALUE,
    UNDECIDED, /* The span's other end may bring a value. */
};

/* Holds a span of which one end has come. It has that end's line for as long as it is undecided. */
struct open_span {
    struct entry entry;
    enum verdict verdict;
    struct xp_index_entry event;
    char line[];
};

struct xp_where_filter {
    struct conditions conditions;
    uint64_t most_open_bytes;
    struct table open;
    struct buffer scratch, lines, index;
};

struct xp_where_filter *xp_where_create(const struct xp_line_reading *reading,
                                        __u64 most_open_bytes) {
    struct xp_where_filter *filter = calloc(1, sizeof(*filter));
    if (filter) {
        filter->conditions.reading = *reading;
        filter->most_open_bytes = most_open_bytes;
    }
    return filter;
}

void xp_where_destroy(struct xp_where_filter *filter) {
    conditions_deinit(&filter->conditions);
    table_clear(&filter->open);
    free(filter->scratch.start);
    free(filter->lines.start);
    free(filter->index.start);
    free(filter);
}

static void read_line(struct xp_where_filter *filter, const struct xp_index_entry *event,
                      const char *line, struct text *fields) {
    struct text text = {line, event->size};
    find_fields(filter->conditions.reading.steps, text, fields, &filter->scratch);
}

/* Judges some values. `awaited` has a bit for the phase of a span's end that is yet to come. */
static enum verdict judge(struct xp_where_filter *filter, const struct text *values, int awaited) {
    const struct xp_line_reading *reading = &filter->conditions.reading;
    enum verdict verdict = PASSES;
    for (uint32_t number = 0; number < reading->condition_count; number++) {
        const struct xp_line_condition *condition = &reading->conditions[number];
        bool has_value = values[condition->field].size;
        /* Where both ends have a value, that of the begin counts. */
        if (condition->phases & awaited && (!has_value || awaited == 1 << XP_PHASE_BEGIN)) {
            verdict = UNDECIDED;
        } else if (!condition_holds(&filter->conditions, number, values)) {
            if (has_value)
                return FAILS;
            if (verdict == PASSES)
                verdict = LACKS_VALUE;
        }
    }
    return verdict;
}

static void obey(struct xp_where_filter *filter, enum verdict verdict, struct xp_index_entry event,
                 const char *line) {
    if (verdict == FAILS && !(event.flags & XP_EVENT_IS_ALSO_CONTEXT))
        return;
    if (verdict != PASSES)
        event.flags &= ~XP_EVENT_IS_COUNTED;
    buffer_add(&filter->lines, line, event.size);
    buffer_add(&filter->index, &event, sizeof(event));
}

/* Stops waiting for the other end of the oldest span. */
static void give_up_oldest(struct xp_where_filter *filter) {
    struct open_span *open = (struct open_span *)filter->open.oldest;
    if (open->verdict == UNDECIDED) {
        struct text values[XP_FIELDS];
        read_line(filter, &open->event, open->line, values);
        enum verdict verdict = judge(filter, values, 0);
        obey(filter, verdict == FAILS ? FAILS : LACKS_VALUE, open->event, open->line);
    }
    table_remove(&filter->open, &open->entry);
}

static void open_span(struct xp_where_filter *filter, struct text key,
                      const struct xp_index_entry *event, const char *line) {
    struct text values[XP_FIELDS];
    read_line(filter, event, line, values);
    int other_phase = event->phase == XP_PHASE_BEGIN ? XP_PHASE_END : XP_PHASE_BEGIN;
    enum verdict verdict = judge(filter, values, 1 << other_phase);
    size_t held = verdict == UNDECIDED ? event->size : 0;
    struct open_span *open = table_add(&filter->open, key, sizeof(*open) + held);
    if (!open) {
        filter->scratch.is_out_of_memory = true;
        return;
    }
    open->verdict = verdict;
    open->event = *event;
    memcpy(open->line, line, held);
    if (verdict != UNDECIDED)
        obey(filter, verdict, *event, line);
    while (filter->open.bytes > filter->most_open_bytes)
        give_up_oldest(filter);
}

static void close_span(struct xp_where_filter *filter, struct open_span *open,
                       const struct xp_index_entry *event, const char *line) {
    if (open->verdict == UNDECIDED) {
        struct text held[XP_FIELDS], values[XP_FIELDS];
        read_line(filter, &open->event, open->line, held);
        read_line(filter, event, line, values);
        bool is_end = event->phase == XP_PHASE_END;
        for (int field = 0; field < XP_VALUE_FIELDS; field++)
            values[field] = is_end ? first_known(held[field], values[field])
                                   : first_known(values[field], held[field]);
        open->verdict = judge(filter, values, 0);
        obey(filter, open->verdict, open->event, open->line);
    }
    obey(filter, open->verdict, *event, line);
    table_remove(&filter->open, &open->entry);
}

/* Says whether an event is the missing end of a span. An id may be used again after a lone end. */
static bool completes(const struct open_span *open, const struct xp_index_entry *event) {
    if (open->event.phase == XP_PHASE_BEGIN)
        return event->phase == XP_PHASE_END;
    return event->phase == XP_PHASE_BEGIN && event->ts_ns <= open->event.ts_ns;
}

static void take_event(struct xp_where_filter *filter, const struct xp_index_entry *event,
                       const char *line) {
    if (event->flags & XP_EVENT_IS_CONTEXT) {
        obey(filter, PASSES, *event, line);
        return;
    }
    if (event->phase == XP_PHASE_INSTANT) {
        struct text values[XP_FIELDS];
        read_line(filter, event, line, values);
        obey(filter, judge(filter, values, 0), *event, line);
        return;
    }
    struct span_key identity = span_key_of(event);
    struct text key = {(const char *)&identity, sizeof(identity)};
    struct open_span *open = table_find(&filter->open, key);
    if (open && completes(open, event))
        close_span(filter, open, event, line);
    else
        open_span(filter, key, event, line);
}

bool xp_where_apply(struct xp_where_filter *filter, const char *lines,
                    const struct xp_index_entry *index, __u64 count, bool is_last,
                    struct xp_passed *passed) {
    filter->lines.size = filter->index.size = 0;
    for (__u64 at = 0; at < count; lines += index[at].size, at++)
        take_event(filter, &index[at], lines);
    while (is_last && filter->open.oldest)
        give_up_oldest(filter);
    *passed = (struct xp_passed){filter->lines.start, filter->index.start, filter->lines.size,
                                 filter->index.size};
    return !filter->scratch.is_out_of_memory && !filter->lines.is_out_of_memory &&
           !filter->index.is_out_of_memory;
}
