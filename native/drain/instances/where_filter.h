/* SPDX-License-Identifier: Apache-2.0 */
/* Leaves out the spans and instants that fail --where. See recording/instances/where_filter.py. */
#ifndef XPROBE_WHERE_FILTER_H
#define XPROBE_WHERE_FILTER_H

#include "conditions.h"

/* Points to the events that go on. They stay until the filter is next called. */
struct xp_passed {
    const char *lines;
    const char *index;
    __u64 lines_size;
    __u64 index_size;
};

struct xp_where_filter;

/* Returns NULL if memory is short. */
XP_EXPORT struct xp_where_filter *xp_where_create(const struct xp_line_reading *reading,
                                                  __u64 most_open_bytes);
XP_EXPORT void xp_where_destroy(struct xp_where_filter *filter);
/* Filters a batch. With `is_last`, it also decides on all that it has held back. Returns false if
 * memory has run out. */
XP_EXPORT bool xp_where_apply(struct xp_where_filter *filter, const char *lines,
                              const struct xp_index_entry *index, __u64 count, bool is_last,
                              struct xp_passed *passed);

#endif
