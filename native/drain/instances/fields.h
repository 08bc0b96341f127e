/* SPDX-License-Identifier: Apache-2.0 */
/* Finds fields in an event's line of JSON, and reads their values.
 *
 * A field is the JSON text at a path, which Python chooses. See recording/instances/reading.py.
 * Lines hold text from the target, so nothing here reads beyond a line, however malformed that is.
 */
#ifndef XPROBE_FIELDS_H
#define XPROBE_FIELDS_H

#include "../batch.h"
#include "table.h"

enum xp_field {
    XP_VALUE_FIELDS = 8, /* The first fields are the query's values and keys. */
    XP_FIELD_DEVICE = XP_VALUE_FIELDS,
    XP_FIELD_STREAM,
    XP_FIELD_NAME,
    XP_KEPT_FIELDS, /* The fields so far are kept for as long as their event is. */
    XP_FIELD_PROBE = XP_KEPT_FIELDS,
    XP_FIELD_CLOCK,
    XP_FIELD_FACET,
    XP_FIELD_PROBE_HITS,
    XP_FIELD_PROBE_NS,
    XP_FIELD_RET,
    XP_FIELD_TAIL_CALL,
    XP_FIELDS,
};

/* Is one step of a path. The steps form a tree in an array, whose first element is the whole line.
 */
struct xp_path_step {
    const char *key; /* It is NULL for a step into a list. */
    __s64 index;     /* A negative one counts from the list's end. */
    __u32 key_size;
    __u32 fields; /* This has a bit for each field whose path ends here. */
    __u32 first_child;
    __u32 child_count;
};

/* Sets each of the XP_FIELDS fields to its JSON text, or to an empty text if the line lacks it. The
 * search starts at the name, since what stands before that in an event is in the index. */
void find_fields(const struct xp_path_step *steps, struct text line, struct text *fields,
                 struct buffer *scratch);

/* Takes the next item off `rest`, which starts as the JSON text of a list. */
bool take_item(struct text *rest, struct text *item);

/* Says whether a field is missing or null. */
static inline bool is_null(struct text value) {
    return !value.size || value.start[0] == 'n';
}

static inline bool is_string(struct text value) {
    return value.size >= 2 && value.start[0] == '"';
}

/* Reads an integer of up to 30 digits. Returns false for any other value. */
bool read_integer(struct text value, __int128 *integer);
/* Adds the UTF-8 that a JSON string stands for. */
void add_unescaped(struct buffer *buffer, struct text string);

#endif
