/* SPDX-License-Identifier: Apache-2.0 */
/* Turns the agent's ring into lines of JSON. Python reads its ctypes from here. */
#ifndef XPROBE_AGENT_DRAIN_H
#define XPROBE_AGENT_DRAIN_H

#include <linux/types.h>

#include "drain.h"
#include "protocol.h"

enum {
    XP_AGENT_SMALLEST_BUFFER = 3145728, /* two of the longest lines, and room to spare */
};

/* What is wanted of a name in a domain. For a mark, the END bits count. */
enum xp_verdict {
    XP_TAKE_BEGIN = 1,
    XP_TAKE_END = 2,
    XP_COUNT_BEGIN = 4, /* towards max_samples */
    XP_COUNT_END = 8,
};

struct xp_agent_options {
    __u32 pid;
    __u32 chunks;
    __u32 wanted;
    __u32 config_bytes;
    __u32 judges_names; /* otherwise one verdict serves for all ranges, and one for all marks */
    /* What an NVTX begin costs, and what an end or a mark does. With 0, no totals are written. */
    __u32 begin_cost_ns;
    __u32 end_cost_ns;
    __u64 min_duration_ns;
    __u64 first_span_id;
    __s64 clock_offset_ns; /* of the target's time namespace */
};

struct xp_agent_batch {
    /* In. */
    __u64 max_events;
    __u64 max_samples;
    __u64 first_ns; /* earlier events are passed over */
    __u32 is_last;
    /* Out. */
    __u32 has_new_shape;
    __u64 new_shape_at; /* where a line starts that is unlike any before it */
    __u64 bytes;
    __u64 events;
    __u64 samples;
    /* Out, and since the start. */
    __u64 dropped;
    __u64 ends_without_start;
    __u64 names_lost;
    __u64 names_cut;
    __u64 too_short;
    __u64 damaged;
    __u32 was_late;
};

/* Python decides through these: once for each name, thread and declaration. */
typedef __u32 xp_judge(__u32 entry_type, const char *domain, __u32 domain_size, const char *name,
                       __u32 name_size);
typedef __u32 xp_meet_thread(__u32 own_tid); /* returns the tid to write */
typedef void xp_hear(__u32 type, __u64 id, __u32 id_type, const char *domain, __u32 domain_size,
                     const char *name, __u32 name_size);

/* Rewrites `name`, which has room for XP_LONGEST_TEXT, as it is to be shown. Returns an xp_verdict.
 */
typedef __u32 xp_describe(__u32 kind, __u32 device, __u32 stream, char *name, __u32 *name_size);

struct xp_agent_drain;

/* NULL, with errno set, on failure. `fd` is an empty memfd that allows seals, and stays the
 * caller's. */
XP_EXPORT struct xp_agent_drain *xp_agent_create(int fd, const struct xp_agent_options *options,
                                                 xp_judge *judge, xp_meet_thread *meet_thread,
                                                 xp_hear *hear, xp_describe *describe);
XP_EXPORT void xp_agent_destroy(struct xp_agent_drain *drain);
/* Fills `lines` with whole lines. Nonzero if more may be waiting. */
XP_EXPORT int xp_agent_read(struct xp_agent_drain *drain, char *lines, __u64 capacity,
                            struct xp_agent_batch *batch);
XP_EXPORT void xp_agent_cuda_status(struct xp_agent_drain *drain, struct xp_cuda_status *status);
XP_EXPORT void xp_agent_python_status(struct xp_agent_drain *drain,
                                      struct xp_python_status *status);
XP_EXPORT void xp_agent_configure_python(struct xp_agent_drain *drain, const char *config);
/* An xp_ring_state. */
XP_EXPORT __u32 xp_agent_state(struct xp_agent_drain *drain);
XP_EXPORT void xp_agent_note_sandbox(struct xp_agent_drain *drain, int is_sandboxed, __u64 host_ns);
XP_EXPORT void xp_agent_suspend_totals(struct xp_agent_drain *drain, int is_suspended);
/* Zero past the last. */
XP_EXPORT int xp_agent_total(struct xp_agent_drain *drain, __u32 index, struct xp_total *total);
/* Copies a name into XP_LONGEST_TEXT bytes, and returns its size. */
XP_EXPORT int xp_agent_name(struct xp_agent_drain *drain, __u32 id, char *name);
/* How long one reading of the clock takes: about what the agent adds inside a range. */
XP_EXPORT __u64 xp_clock_cost_ns(void);

#endif
