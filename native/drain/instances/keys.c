/* SPDX-License-Identifier: Apache-2.0 */
#include "keys.h"

#include <stdlib.h>
#include <string.h>

/* A string that was cut ends with this. See values/limits.py. */
static const char CUT[] = "\xe2\x80\xa6";

/* No list of keys is longer than this, so no end takes more starts of one key. */
enum { MOST_STARTS_OF_A_KEY = 512 };

struct open_start {
    struct side side;
    int64_t bytes;
    struct open_start *earlier;
};

/* Holds the open starts of a key, or else only the suspicion that several were in flight. */
struct open_key {
    struct entry entry;
    struct open_start *latest;
    uint32_t start_count;
    uint32_t times_listed; /* The end in hand has this many of the key still to be taken. */
    /* A start was displaced. If an end now finds no start, the displaced one was still in flight,
     * and so the pairs since then are ambiguous. They are counted in the row of the last of them.
     */
    bool is_suspect;
    uint64_t pairs_since, counted_since;
    struct xp_row *last_row;
    uint64_t last_interval; /* That row is freed once this interval has been taken. */
};

void keys_add(struct keys *keys, struct waiting event) {
    event.order = keys->arrivals++;
    event.bytes = (uint32_t)(sizeof(event) + span_bytes(event.span));
    if (queue_add(&keys->queue, event))
        event.span->references++;
    else
        keys->key.is_out_of_memory = true;
}

void keys_note_loss(struct keys *keys, int64_t first_ns, int64_t last_ns) {
    uint64_t length_ns = (uint64_t)last_ns - (uint64_t)first_ns;
    if (!queue_add(&keys->queue, (struct waiting){.ts_ns = first_ns, .order = length_ns}))
        keys->key.is_out_of_memory = true;
}

static void count_unmatched(struct keys *keys, struct side side, bool is_start) {
    struct instance instance = {.is_pair = true};
    *(is_start ? &instance.start : &instance.end) = side;
    rows_add(keys->rows, &instance);
}

/* Takes the start that `link` points to out of its key's list. */
static void close_start(struct keys *keys, struct open_key *key, struct open_start **link) {
    struct open_start *start = *link;
    *link = start->earlier;
    key->start_count--;
    table_charge(&keys->open, &key->entry, -start->bytes);
    span_release(start->side.span);
    free(start);
}

/* Counts all but the `kept` latest starts of a key as unmatched. */
static void displace_starts(struct keys *keys, struct open_key *key, uint32_t kept) {
    if (key->start_count <= kept)
        return;
    key->is_suspect = true;
    key->pairs_since = key->counted_since = 0;
    struct open_start **link = &key->latest;
    for (uint32_t index = 0; index < kept; index++)
        link = &(*link)->earlier;
    while (*link) {
        count_unmatched(keys, (*link)->side, true);
        close_start(keys, key, link);
    }
}

/* Forgets the oldest key, and says whether that left a start unmatched. */
static bool forget_oldest(struct keys *keys) {
    struct open_key *key = (struct open_key *)keys->open.oldest;
    bool has_start = key->latest;
    displace_starts(keys, key, 0);
    table_remove(&keys->open, &key->entry);
    return has_start;
}

/* Gives up every open start, and those that come up to a time. They are added to `count`. */
static void go_blind(struct keys *keys, int64_t until_ns, __u64 *count) {
    while (keys->open.oldest)
        *count += forget_oldest(keys);
    if (!keys->blind_count || until_ns > keys->blind_until_ns) {
        keys->blind_until_ns = until_ns;
        keys->blind_count = count;
    }
}

static void take_start(struct keys *keys, struct side start) {
    if (keys->blind_count && start.note->ts_ns <= keys->blind_until_ns) {
        ++*keys->blind_count;
        count_unmatched(keys, start, true);
        return;
    }
    struct open_key *key = table_find(&keys->open, buffer_text(&keys->key));
    if (key) {
        table_renew(&keys->open, &key->entry);
    } else if (!(key = table_add(&keys->open, buffer_text(&keys->key), sizeof(*key)))) {
        keys->key.is_out_of_memory = true;
        return;
    }
    /* Only an event that has come later than any should can be before an open start. */
    if (key->latest && start.note->ts_ns < key->latest->side.note->ts_ns) {
        key->is_suspect = true;
        key->pairs_since = key->counted_since = 0;
        count_unmatched(keys, start, true);
        return;
    }
    struct open_start *opened = malloc(sizeof(*opened));
    if (!opened) {
        keys->key.is_out_of_memory = true;
        return;
    }
    start.span->references++;
    *opened = (struct open_start){start, (int64_t)(sizeof(*opened) + span_bytes(start.span)),
                                  key->latest};
    key->latest = opened;
    table_charge(&keys->open, &key->entry, opened->bytes);
    /* Waiting for twice the number spreads the cost of walking the list. */
    if (++key->start_count == 2 * MOST_STARTS_OF_A_KEY)
        displace_starts(keys, key, MOST_STARTS_OF_A_KEY);
    while (keys->open.bytes > keys->keying.most_open_bytes)
        keys->counts.too_many_open += forget_oldest(keys);
}

/* Notes that a wanted pair needs an event, and also its span's end if that has a value. */
static void note_need(struct xp_progress *progress, struct side side) {
    const struct note *end = side.span->end;
    const struct note *last = end && end->field_ends[XP_VALUE_FIELDS - 1] ? end : side.note;
    if (last->ts_ns > progress->last_ns)
        progress->last_ns = last->ts_ns;
}

static void take_end(struct keys *keys, struct side end) {
    struct open_key *key = table_find(&keys->open, buffer_text(&keys->key));
    uint32_t wanted = key && key->times_listed ? key->times_listed-- : 1;
    if (!key || (key->latest && end.note->ts_ns < key->latest->side.note->ts_ns)) {
        count_unmatched(keys, end, false);
        return;
    }
    displace_starts(keys, key, wanted);
    if (!key->latest) {
        count_unmatched(keys, end, false);
        keys->counts.ambiguous += key->pairs_since;
        if (key->last_row && key->last_interval >= keys->rows->first_open)
            key->last_row->ambiguous += key->counted_since;
        table_remove(&keys->open, &key->entry);
        return;
    }
    struct instance pair = {key->latest->side, end, .is_pair = true};
    struct xp_row *row = rows_add(keys->rows, &pair);
    keys->counts.pairs++;
    key->pairs_since++;
    if (row) {
        if (key->last_interval != rows_latest_interval(keys->rows))
            key->counted_since = 0;
        key->last_row = row;
        key->last_interval = rows_latest_interval(keys->rows);
        key->counted_since++;
    }
    if (row && keys->progress.pairs < keys->keying.wanted_pairs) {
        keys->progress.pairs++;
        note_need(&keys->progress, pair.start);
        note_need(&keys->progress, end);
    }
    close_start(keys, key, &key->latest);
    if (!key->is_suspect && !key->latest)
        table_remove(&keys->open, &key->entry);
}

/* Puts into `keys->key` what must be equal for two events to pair. Returns false if the value is no
 * key, because it is null or was cut. */
static bool make_key(struct keys *keys, const struct note *note, struct text value) {
    struct buffer *key = &keys->key;
    int64_t scope[] = {keys->keying.across_processes ? 0 : note->pid,
                       keys->keying.same_thread ? note->tid : 0};
    key->size = 0;
    buffer_add(key, scope, sizeof(scope));
    __int128 integer;
    if (is_null(value))
        return false;
    if (read_integer(value, &integer) && integer >= INT64_MIN && integer <= UINT64_MAX) {
        uint64_t word = (uint64_t)integer;
        buffer_add(key, "w", 1);
        buffer_add(key, &word, sizeof(word));
    } else if (is_string(value)) {
        buffer_add(key, "s", 1);
        add_unescaped(key, value);
        size_t size = strlen(CUT);
        if (key->is_out_of_memory || memcmp(key->start + key->size - size, CUT, size) == 0)
            return false;
    } else {
        buffer_add(key, "j", 1);
        buffer_add(key, value.start, value.size);
    }
    return !key->is_out_of_memory;
}

/* Takes an event under the key that `make_key` has made, if it made one. */
static void take_key(struct keys *keys, struct side side, bool is_start, bool has_key) {
    if (!has_key) {
        ++*(is_start ? &keys->counts.starts_without_key : &keys->counts.ends_without_key);
        count_unmatched(keys, side, is_start);
    } else if (is_start) {
        take_start(keys, side);
    } else {
        take_end(keys, side);
    }
}

/* Tells each open key how many times an end lists it. */
static void count_listed(struct keys *keys, const struct note *end, struct text list) {
    for (struct text item; take_item(&list, &item);) {
        if (!make_key(keys, end, item))
            continue;
        struct open_key *key = table_find(&keys->open, buffer_text(&keys->key));
        if (key)
            key->times_listed++;
    }
}

/* Takes an event once for each item of a list, repeated or not. An empty list is no key. */
static void take_items(struct keys *keys, struct side side, bool is_start, struct text list) {
    if (!is_start)
        count_listed(keys, side.note, list);
    bool is_empty = true;
    for (struct text item; take_item(&list, &item); is_empty = false)
        take_key(keys, side, is_start, make_key(keys, side.note, item));
    if (is_empty)
        take_key(keys, side, is_start, false);
}

static void take_event(struct keys *keys, const struct waiting *event) {
    struct span *span = event->span;
    struct side side = {span, event->is_span_end ? span->end : span->begin};
    bool is_start = event->is_start;
    struct text value =
        span_field(span, (int)(is_start ? keys->keying.start_field : keys->keying.end_field));
    if (value.size && value.start[0] == '[')
        take_items(keys, side, is_start, value);
    else
        take_key(keys, side, is_start, make_key(keys, side.note, value));
}

/* Says whether an event is a begin that lacks a value, which its end may yet bring. */
static bool awaits_values(const struct waiting *event) {
    if (!event->awaited_fields || event->is_span_end || !event->span->is_open)
        return false;
    for (uint32_t bits = event->awaited_fields; bits; bits &= bits - 1)
        if (!note_field(event->span->begin, __builtin_ctz(bits)).size)
            return true;
    return false;
}

void keys_advance(struct keys *keys, int64_t complete_ns) {
    keys->progress.paired_ns = complete_ns;
    for (const struct waiting *first; (first = queue_first(&keys->queue));) {
        bool is_early = first->ts_ns > complete_ns, awaits = awaits_values(first);
        if ((is_early || awaits) && keys->queue.bytes <= keys->keying.most_waiting_bytes) {
            if (!is_early)
                keys->progress.paired_ns = first->ts_ns;
            return;
        }
        struct waiting event = queue_take(&keys->queue);
        if (!event.span) {
            int64_t last_ns = (int64_t)((uint64_t)event.ts_ns + event.order);
            go_blind(keys, last_ns, &keys->counts.across_losses);
            continue;
        }
        /* Earlier events may still be on their way, which is as bad as if they were lost. */
        if (is_early)
            go_blind(keys, event.ts_ns, &keys->counts.too_many_waiting);
        event.span->was_hurried |= awaits;
        take_event(keys, &event);
        span_release(event.span);
    }
}

void keys_finish(struct keys *keys) {
    keys_advance(keys, INT64_MAX);
    while (keys->open.oldest)
        forget_oldest(keys);
}

void keys_deinit(struct keys *keys) {
    queue_deinit(&keys->queue);
    for (struct entry *entry = keys->open.oldest; entry; entry = entry->newer) {
        struct open_key *key = (struct open_key *)entry;
        while (key->latest)
            close_start(keys, key, &key->latest);
    }
    table_clear(&keys->open);
    free(keys->key.start);
}
