/* SPDX-License-Identifier: Apache-2.0 */
/* NVTX ranges that have begun. An end carries no name, and takes it from here. */
#ifndef XPROBE_OPEN_RANGES_H
#define XPROBE_OPEN_RANGES_H

#include "chunks.h"

struct range {
    struct range *next;
    struct happening begin;
    char *inline_name; /* the copy that `begin` points to */
    uint64_t span_id;
    uint32_t verdict;
};

enum { RANGE_BUCKETS = 1 << 16 };

struct open_ranges {
    struct range *pushed[RANGE_BUCKETS];  /* by thread and domain, latest first */
    struct range *started[RANGE_BUCKETS]; /* by id */
    struct range *spare;
    size_t bytes;
    uint64_t forgotten;
};

/* For a push or a start. NULL if too many are open, as when a program never ends its ranges. */
struct range *open_ranges_add(struct open_ranges *ranges, const struct happening *begin);
/* For a pop or an end. NULL if its begin is not here. Give the range to open_ranges_release. */
struct range *open_ranges_take(struct open_ranges *ranges, const struct happening *end);
void open_ranges_release(struct open_ranges *ranges, struct range *range);
void open_ranges_deinit(struct open_ranges *ranges);

#endif
