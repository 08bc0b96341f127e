/* SPDX-License-Identifier: Apache-2.0 */
/* Tests values against the conditions of --where.
 *
 * Python's `Condition.holds` defines the answers, and gives them all. For integers and plain
 * strings it gives them beforehand, as they depend only on how the value compares with one pivot.
 * For any other value it is asked, and its latest answers are remembered. */
#ifndef XPROBE_CONDITIONS_H
#define XPROBE_CONDITIONS_H

#include "fields.h"

struct xp_line_condition {
    __s64 pivot_high; /* These are the two halves of the integer pivot. */
    __u64 pivot_low;
    const char *pivot_text;
    __u32 pivot_text_size;
    __u32 field;
    __u8 phases; /* This has a bit for each end of a span that may have the field, by xp_phase. */
    __u8 has_pivots;
    /* These are the answers for a value below the pivot, at it, and above it. */
    __u8 for_integers[3];
    __u8 for_strings[3];
    __u8 for_null; /* A missing value is like null. */
};

/* Asks Python whether the condition with a number holds for a JSON text. */
typedef int xp_ask_condition(__u32 number, const char *value, __u32 size);

/* Says where in a line the fields are, and what must hold for them. Python keeps all this alive. */
struct xp_line_reading {
    const struct xp_path_step *steps;
    const struct xp_line_condition *conditions;
    __u32 condition_count;
    xp_ask_condition *ask;
};

/* All but `reading` starts as zeros. */
struct conditions {
    struct xp_line_reading reading;
    struct table answers;
    struct buffer question;
};

/* Says whether the condition with a number holds for its field among `values`. */
bool condition_holds(struct conditions *conditions, uint32_t number, const struct text *values);
bool conditions_hold(struct conditions *conditions, const struct text *values);
void conditions_deinit(struct conditions *conditions);

#endif
