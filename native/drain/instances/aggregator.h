/* SPDX-License-Identifier: Apache-2.0 */
/* Adds up events for --aggregate, --interval and `top`, in bounded memory. See
 * recording/instances/aggregator.py.
 *
 *     batch ─► fields ─► role ─► spans ─┬────────────────► rows
 *                                       └─► queue ─► keys ─┘
 *
 * It knows no selector and no kind of event. Python gives each new sort of event its role. */
#ifndef XPROBE_AGGREGATOR_H
#define XPROBE_AGGREGATOR_H

#include "keys.h"

/* Says what to do with the events that no selector can tell apart, except by their phase. */
struct xp_role {
    __u32 label; /* Python's number for their kind and name. */
    /* These have a bit for each xp_phase that -e, --from and --to take. */
    __u8 selected_phases;
    __u8 start_phases;
    __u8 end_phases;
    __u8 is_one_ended;   /* The other end of their spans is not recorded. */
    __u8 awaited_fields; /* This has a bit for each value that may be on their spans' ends. */
    __u8 can_fail;       /* `ret` says whether they have. */
    __u8 can_tail_call;
};

/* Asks Python to fill in the role of the event in a line. */
typedef void xp_on_new_event(const char *line, __u32 size, struct xp_role *role);

struct xp_aggregation {
    struct xp_line_reading reading;
    struct xp_grouping grouping;
    struct xp_keying keying;
    __u64 most_open_span_bytes;
    xp_on_new_event *on_new_event;
};

/* `taken` is of the intervals that were just taken. The others are of the whole recording. */
struct xp_aggregate_counts {
    struct xp_interval_counts taken;
    struct xp_key_counts keys;
    __u64 too_many_open_spans; /* These were given up. */
    __u64 hurried_spans;       /* These ended after they had been made part of a pair. */
};

struct xp_aggregator;

/* Returns NULL if memory is short. */
XP_EXPORT struct xp_aggregator *xp_aggregator_create(const struct xp_aggregation *aggregation);
XP_EXPORT void xp_aggregator_destroy(struct xp_aggregator *aggregator);
XP_EXPORT void xp_aggregator_progress(const struct xp_aggregator *aggregator,
                                      struct xp_progress *progress);

/* Splits time into intervals, which are numbered from 0. Call it before any event is added. */
XP_EXPORT void xp_aggregator_split(struct xp_aggregator *aggregator, __s64 origin_ns,
                                   __u64 interval_ns);
/* Notes the present time, before events are added to an aggregator that splits time. */
XP_EXPORT void xp_aggregator_note_time(struct xp_aggregator *aggregator, __s64 now_ns);

/* The rest return false if memory has run out, after which the figures are wrong. */
XP_EXPORT bool xp_aggregator_add(struct xp_aggregator *aggregator, const char *lines,
                                 const struct xp_index_entry *index, __u64 count);
/* Notes that events between two times may have been lost. */
XP_EXPORT bool xp_aggregator_note_loss(struct xp_aggregator *aggregator, __s64 first_ns,
                                       __s64 last_ns);
/* Notes that every event up to a time has been added. */
XP_EXPORT bool xp_aggregator_advance(struct xp_aggregator *aggregator, __s64 complete_ns);
/* Pairs all that waits, and counts what is still open as unmatched. */
XP_EXPORT bool xp_aggregator_end(struct xp_aggregator *aggregator);
/* Hands over the rows of the intervals before the one numbered `until`. An instance that ended in
 * one of those, and arrives later, counts in that one. */
XP_EXPORT bool xp_aggregator_take(struct xp_aggregator *aggregator, __u64 until, xp_on_row *on_row,
                                  struct xp_aggregate_counts *counts);

#endif
