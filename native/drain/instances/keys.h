/* SPDX-License-Identifier: Apache-2.0 */
/* Pairs starts with ends by their keys, as `--key` does on a capture.
 *
 * For each key, in the order of time, an end takes the latest start, if that is still open. An end
 * that lists a key several times takes that many. Events arrive in another order, so they first
 * wait in a queue until no earlier one can come. */
#ifndef XPROBE_KEYS_H
#define XPROBE_KEYS_H

#include "queue.h"
#include "rows.h"

struct xp_keying {
    __u64 most_waiting_bytes;
    __u64 most_open_bytes;
    __u64 wanted_pairs;
    __u32 start_field;
    __u32 end_field;
    __u8 across_processes;
    __u8 same_thread;
};

/* Counts what happened to all the pairs' events, whether or not they pass --where. */
struct xp_key_counts {
    __u64 pairs;
    __u64 ambiguous;
    __u64 starts_without_key;
    __u64 ends_without_key;
    /* These starts were given up because too many were open, because events were lost meanwhile, or
     * because too many events were waiting. */
    __u64 too_many_open;
    __u64 across_losses;
    __u64 too_many_waiting;
};

/* Says how far pairing has come, for --samples. */
struct xp_progress {
    __s64 paired_ns; /* Every event before this time has had its turn. */
    __u64 pairs;     /* These have passed, up to `wanted_pairs`. */
    __s64 last_ns;   /* This is the time of the last event that those pairs need. */
};

/* All but `keying` and `rows` starts as zeros. */
struct keys {
    struct xp_keying keying;
    struct rows *rows;
    struct xp_key_counts counts;
    struct xp_progress progress;
    struct queue queue;
    uint64_t arrivals;
    struct table open;
    /* Up to this time events may be missing, so no start is opened. `blind_count` counts those. */
    int64_t blind_until_ns;
    __u64 *blind_count;
    struct buffer key;
};

/* Queues an event of --from or of --to. The queue takes its own reference to the span. */
void keys_add(struct keys *keys, struct waiting event);
/* Notes that events between two times may be missing. No pair is made across that. */
void keys_note_loss(struct keys *keys, int64_t first_ns, int64_t last_ns);
/* Pairs the events up to a time, before which no more will arrive. */
void keys_advance(struct keys *keys, int64_t complete_ns);
/* Pairs all that waits, and counts the open starts as unmatched. No span may be open any more. */
void keys_finish(struct keys *keys);
void keys_deinit(struct keys *keys);

static inline bool keys_are_out_of_memory(const struct keys *keys) {
    return keys->key.is_out_of_memory;
}

#endif
