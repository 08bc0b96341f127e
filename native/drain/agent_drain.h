/* SPDX-License-Identifier: Apache-2.0 */
/* Hands the events in the agent's ring to the writer. Python's ctypes are made from this header. */
#ifndef XPROBE_AGENT_DRAIN_H
#define XPROBE_AGENT_DRAIN_H

#include "agent_options.h"
#include "agent_records.h"

/* Counts, since the ring was made, what could not be written as it happened. */
struct xp_agent_totals {
    __u64 dropped;
    __u64 ends_without_start;
    __u64 names_lost;
    __u64 names_cut;
    __u64 too_short;
    __u64 damaged;
    __u64 requests;
    __u64 unknown_arrivals;                    /* of those requests */
    __u64 shortfalls[XP_MOST_VALUES][XP_WHYS]; /* These count written values, by xp_why. */
    __u32 was_late;
};

struct xp_agent_drain;

/* Makes a ring in `fd`, which is an empty memfd that allows seals. Returns NULL, with errno set, on
 * failure. The descriptor and the writer stay the caller's. */
XP_EXPORT struct xp_agent_drain *xp_agent_create(int fd, const struct xp_agent_options *options,
                                                 const struct xp_agent_callbacks *callbacks,
                                                 struct xp_writer *writer);
XP_EXPORT void xp_agent_destroy(struct xp_agent_drain *drain);
/* Writes one batch, less the events before `first_ns`. Returns nonzero if more may be waiting. */
XP_EXPORT int xp_agent_read(struct xp_agent_drain *drain, __u64 first_ns, int is_last,
                            struct xp_agent_totals *totals);
XP_EXPORT void xp_agent_cuda_status(struct xp_agent_drain *drain, struct xp_cuda_status *status);
XP_EXPORT void xp_agent_python_status(struct xp_agent_drain *drain,
                                      struct xp_python_status *status);
XP_EXPORT void xp_agent_torch_status(struct xp_agent_drain *drain, struct xp_torch_status *status);
XP_EXPORT void xp_agent_configure_python(struct xp_agent_drain *drain, const char *config);
/* Returns an xp_ring_state. */
XP_EXPORT __u32 xp_agent_state(struct xp_agent_drain *drain);
XP_EXPORT void xp_agent_note_sandbox(struct xp_agent_drain *drain, int is_sandboxed, __u64 host_ns);
XP_EXPORT void xp_agent_suspend_totals(struct xp_agent_drain *drain, int is_suspended);
/* Copies one of the totals of --aggregate. Returns 0 if `index` is past the last. */
XP_EXPORT int xp_agent_total(struct xp_agent_drain *drain, __u32 index, struct xp_total *total);
/* Copies an interned name into XP_LONGEST_TEXT bytes, and returns its size. */
XP_EXPORT int xp_agent_name(struct xp_agent_drain *drain, __u32 id, char *name);
/* Returns how long one reading of the clock takes, which is about what the agent adds to a range.
 */
XP_EXPORT __u64 xp_clock_cost_ns(void);

#endif
