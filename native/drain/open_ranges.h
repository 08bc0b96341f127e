/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps the NVTX ranges that have begun. An end carries no name, and takes it from here. */
#ifndef XPROBE_OPEN_RANGES_H
#define XPROBE_OPEN_RANGES_H

#include "chunks.h"

struct range {
    struct range *next;
    struct item begin;
    char *inline_name; /* `begin` points to this copy. */
    /* Whoever adds the range sets these two. */
    uint64_t span_id;
    uint32_t selection;
};

enum { RANGE_BUCKETS = 1 << 16 };

struct open_ranges {
    struct range *pushed[RANGE_BUCKETS];  /* They are hashed by thread and domain, latest first. */
    struct range *started[RANGE_BUCKETS]; /* They are hashed by id. */
    struct range *spare;
    size_t bytes;
    uint64_t forgotten;
};

/* Adds a push or a start. Returns NULL if too many are open, as when a program never ends its
 * ranges. */
struct range *open_ranges_add(struct open_ranges *ranges, const struct item *begin);
/* Removes and returns the range that a pop or an end closes, or NULL if it is not here. Give the
 * range to open_ranges_release. */
struct range *open_ranges_take(struct open_ranges *ranges, const struct item *end);
void open_ranges_release(struct open_ranges *ranges, struct range *range);
void open_ranges_deinit(struct open_ranges *ranges);

#endif
