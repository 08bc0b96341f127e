/* SPDX-License-Identifier: Apache-2.0 */
/* Adds up instances in rows: one for each label and each group of --by.
 *
 * Each interval of time has rows of its own, and an instance counts in the one in which it ends.
 * Without --interval, the whole recording is interval 0. */
#ifndef XPROBE_ROWS_H
#define XPROBE_ROWS_H

#include "conditions.h"
#include "protocol.h"
#include "spans.h"

enum { XP_MOST_SLOWEST = 20 };

/* Describes one of a row's slowest instances. */
struct xp_slow {
    __u64 latency_ns;
    __s64 start_ns;
    __s64 pid;
    __s64 tid;
    /* This is JSON: its name, and then a list for each value, which is empty if it has none. */
    char *text;
    __u32 text_size;
};

struct xp_row {
    __u64 count;
    __u64 instants;
    __u64 unmatched_starts;
    __u64 unmatched_ends;
    __u64 ambiguous;
    __u64 errors;
    __u64 tail_calls;
    __u64 total_ns;
    __u64 total_carries; /* The total has wrapped round this often. */
    __u64 min_ns;
    __u64 max_ns;
    /* These add up the probe hits within the instances for which they are known. */
    __u64 count_with_hits;
    __u64 probe_hits;
    __u64 probe_ns;
    __u64 buckets[XP_TOTAL_BUCKETS];
    __u32 slow_count;
    struct xp_slow slowest[XP_MOST_SLOWEST]; /* The slowest is first. */
};

/* Says which instances count, and how they are split. */
struct xp_grouping {
    __u64 min_duration_ns;
    __u32 most_groups; /* This is for each interval. */
    __u32 slowest;
    __u32 by_fields; /* This has a bit for each kept field to split by, but the name. */
    __u8 by_pid;
    __u8 by_tid;
    __u8 pairs_by_label;
};

/* Hands a row to Python. Its key is a JSON list: whether it holds pairs, its label, and then the
 * pid, the tid and the fields, as far as they split rows. A row for the rest has only the first
 * two. */
typedef void xp_on_row(const char *key, __u32 key_size, const struct xp_row *row);

/* Is one boundary of an instance: an event, and the span whose values it brings. */
struct side {
    struct span *span;
    const struct note *note;
};

/* Is a span or a pair. If it is unmatched, one side is all NULL. */
struct instance {
    struct side start, end;
    bool is_pair;
    bool is_instant;
};

/* Counts what the rows of some intervals do not show. */
struct xp_interval_counts {
    __u64 failed_where; /* This counts no unmatched event. */
    __u64 late;         /* These ended in an earlier interval, which had been taken already. */
};

/* All but `grouping` and `conditions.reading` starts as zeros. */
struct rows {
    struct xp_grouping grouping;
    struct conditions conditions;
    int64_t origin_ns;
    uint64_t interval_ns; /* With 0, time is not split. */
    int64_t now_ns;       /* No instance can have ended after this. */
    struct table intervals;
    uint64_t first_open;     /* The intervals before this one have been taken. */
    struct interval *latest; /* The last instance fell in this one, unless it is NULL. */
    struct buffer text;
};

/* Counts an instance. Returns its row, or NULL if --where or --min-duration leaves it out. */
struct xp_row *rows_add(struct rows *rows, const struct instance *instance);
/* Returns the number of the interval in which `rows_add` has just counted an instance. */
uint64_t rows_latest_interval(const struct rows *rows);
/* Hands over the rows of the intervals before the one numbered `until`, and frees them. */
void rows_take(struct rows *rows, uint64_t until, xp_on_row *on_row,
               struct xp_interval_counts *counts);
void rows_deinit(struct rows *rows);

static inline bool rows_are_out_of_memory(const struct rows *rows) {
    return rows->text.is_out_of_memory;
}

#endif
