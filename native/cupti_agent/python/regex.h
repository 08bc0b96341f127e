/* SPDX-License-Identifier: Apache-2.0 */
/* Searches a name with a regular expression that xprobe has compiled to an NFA, in
 * xprobe/selectors/linear_regex.py. A search visits each step at most once for each character, does
 * not recurse and allocates nothing. xprobe runs this same code, so both sides decide alike.
 *
 * A program is a series of passes over the whole name. Each pass notes the positions at which a
 * match of its steps ends, and later passes can test those notes. That is how anchors, word
 * boundaries and look-arounds work: a look-ahead is a backward pass over its pattern, reversed. The
 * last pass is the expression itself. */
#ifndef XPROBE_AGENT_PYTHON_REGEX_H
#define XPROBE_AGENT_PYTHON_REGEX_H

#include <linux/types.h>

enum xp_regex_limit {
    XP_REGEX_MOST_STEPS = 4096,
    XP_REGEX_MOST_PASSES = 64,
    /* The rest of a longer name is not searched. */
    XP_REGEX_MOST_NAME_BYTES = 1023,
};

enum xp_regex_operation {
    /* Each begins a pass of `count` more steps. */
    XP_REGEX_FORWARD,
    XP_REGEX_BACKWARD,
    /* Takes one character of a set: that of the `count` bounds from number `operand` on. */
    XP_REGEX_CHARACTER,
    /* Goes to the step that is `operand` away. A split goes to the next step as well. */
    XP_REGEX_JUMP,
    XP_REGEX_SPLIT,
    /* Goes on only if pass number `operand` matched at this position, or only if it did not. */
    XP_REGEX_IF_MATCHED,
    XP_REGEX_UNLESS_MATCHED,
    /* Ends a pass. */
    XP_REGEX_MATCH,
};

struct xp_regex_step {
    __u32 operation;
    __s32 operand;
    __u32 count;
};

/* The steps follow this, and then the bounds, which are __u32. A set's bounds are ascending code
 * points: the first of each range, and the first after it. */
struct xp_regex {
    __u32 step_count;
};

/* Holds the working memory of one search. It needs no initial value. */
struct xp_regex_memory {
    __u64 matched_passes[XP_REGEX_MOST_NAME_BYTES + 1]; /* a bit for each, by position */
    __u32 characters[XP_REGEX_MOST_NAME_BYTES];
    __u16 reached_in_round[XP_REGEX_MOST_STEPS];
    __u16 pending[XP_REGEX_MOST_STEPS];
    __u16 waiting[XP_REGEX_MOST_STEPS];
};

/* Returns 1 if the expression is found anywhere in the name, which is UTF-8, and otherwise 0. */
__attribute__((visibility("default"))) int
xp_regex_search(const struct xp_regex *regex, const char *name, struct xp_regex_memory *memory);

#endif
