/* SPDX-License-Identifier: Apache-2.0 */
/* Defines the index of a batch, and the operations on whole batches. See collectors/batch.py.
 *
 * A batch is lines of JSON, one for each event, and an index with an entry for each line. A mask
 * has a byte for each event, which is 1 or 0. */
#ifndef XPROBE_BATCH_H
#define XPROBE_BATCH_H

#include <linux/types.h>

#define XP_EXPORT __attribute__((visibility("default")))

enum xp_phase {
    XP_PHASE_BEGIN = 0,
    XP_PHASE_END = 1,
    XP_PHASE_INSTANT = 2,
};

enum xp_event_flag {
    XP_EVENT_IS_COUNTED = 1,    /* It counts towards --samples. */
    XP_EVENT_IS_CONTEXT = 2,    /* It says what a thread was doing, and the user did not name it. */
    XP_EVENT_HAS_OWN_CLOCK = 4, /* Its time cannot be compared with the host's. */
    XP_EVENT_IS_FIRST_OF_TEMPLATE = 8,
    XP_EVENT_IS_FROM_PYTHON = 16,  /* It was made as an Event, and so is known to be valid. */
    XP_EVENT_IS_ALSO_CONTEXT = 32, /* The user named it, and --explain needs it as context too. */
};

/* Holds all that a filter may know about an event. The lines follow one another, so an entry needs
 * no offset, and two batches are joined by joining their lines and their indexes. */
struct xp_index_entry {
    __s64 ts_ns;
    __u64 span_id;
    __s64 pid;
    __s64 tid;
    __u32 size;       /* The length of the line, with its newline. */
    __u32 span_id_at; /* Where the span id's digits start in the line, or 0 if it has none. */
    __u32 kind;       /* See xp_kind_number. */
    __u32 stack;      /* The id of a sample's stack, or 0. */
    __u8 phase;
    __u8 flags;
};

/* Returns the number that stands for a kind in the index. It is a hash of the kind's name. */
XP_EXPORT __u32 xp_kind_number(const char *name, __u32 size);

/* Masks the events from first_ns to last_ns, both included, and those on a clock of their own. */
XP_EXPORT void xp_batch_mask_times(const struct xp_index_entry *index, __u64 count, __s64 first_ns,
                                   __s64 last_ns, char *mask);

/* Returns the total size of the lines that a mask selects. */
XP_EXPORT __u64 xp_batch_selected_bytes(const struct xp_index_entry *index, __u64 count,
                                        const char *mask);

/* Copies the lines and the entries that a mask selects. */
XP_EXPORT void xp_batch_select(const char *lines, const struct xp_index_entry *index, __u64 count,
                               const char *mask, char *kept_lines,
                               struct xp_index_entry *kept_index);

#endif
