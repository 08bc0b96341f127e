/* SPDX-License-Identifier: Apache-2.0 */
/* Turns the records of a BPF ring into lines of JSON.
 *
 * The drain knows no kind of event. Python gives it a template for each slot and shape: text, with
 * holes that are filled from the record. Python reads its ctypes from here, as from records.h. */
#ifndef XPROBE_DRAIN_H
#define XPROBE_DRAIN_H

#include <linux/types.h>

#define XP_EXPORT __attribute__((visibility("default")))

enum xp_hole_type {
    XP_HOLE_UNSIGNED = 0,
    XP_HOLE_SIGNED = 1,
    XP_HOLE_CHARS = 2,
    /* A tracepoint's __data_loc: an offset into the fields and a length, 16 bits each. */
    XP_HOLE_LOCATED_CHARS = 3,
    XP_HOLE_BOOLEAN = 4,
    /* A family and a port, 16 bits each, then an address. Null unless it is IP, and connected. */
    XP_HOLE_PEER = 5,
};

struct xp_hole {
    __u32 text_end; /* how much of the template's text stands before this value */
    __u16 offset;   /* in the record */
    __u16 size;
    __u16 type;
    __u16 null_if; /* bits of xp_record.unreadable */
};

enum xp_batch_end {
    XP_BATCH_RING_EMPTY = 0,
    XP_BATCH_FULL = 1,
    XP_BATCH_NEEDS_TEMPLATE = 2,
};

struct xp_batch {
    /* In. */
    __u64 max_events;
    __u64 max_samples;
    /* Out. */
    __u64 bytes;
    __u64 events;
    __u64 samples;
    __u32 slot; /* of the record that needs a template */
    __u32 shape;
};

struct xp_drain;

/* NULL, with errno set, on failure. The ring's descriptor stays the caller's. */
XP_EXPORT struct xp_drain *xp_drain_create(int ring_fd, __u64 ring_bytes, __u32 slots);
XP_EXPORT void xp_drain_destroy(struct xp_drain *drain);

/* Copies a template. Its lines count towards max_samples if `is_sample`. Returns 0 or -errno. */
XP_EXPORT int xp_drain_define(struct xp_drain *drain, __u32 slot, __u32 shape, const char *text,
                              __u32 text_size, const struct xp_hole *holes, __u32 hole_count,
                              int is_sample);

/* Fills `lines` with whole lines, and returns the xp_batch_end that says why it stopped. */
XP_EXPORT int xp_drain_read(struct xp_drain *drain, char *lines, __u64 capacity,
                            struct xp_batch *batch);

/* Calls each empty function of calibration.c, and getpid, `rounds` times. */
XP_EXPORT void xp_calibration_run(int rounds);
/* How long getpid takes now, with whatever hooks it has. */
XP_EXPORT __u64 xp_calibration_getpid_ns(void);

#endif
