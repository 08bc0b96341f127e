/* SPDX-License-Identifier: Apache-2.0 */
/* Defines how Python sets up the agent's drain, and the decisions that the drain asks it for. */
#ifndef XPROBE_AGENT_OPTIONS_H
#define XPROBE_AGENT_OPTIONS_H

#include <linux/types.h>

/* Says what the selectors want of the events with one name. An instant goes by the END bits. */
enum xp_selection {
    XP_TAKE_BEGIN = 1,
    XP_TAKE_END = 2,
    XP_COUNT_BEGIN = 4, /* The event counts towards --samples. */
    XP_COUNT_END = 8,
    XP_TAKE_AS_CONTEXT = 16, /* Both ends get XP_EVENT_IS_CONTEXT. */
};

struct xp_agent_options {
    __u32 pid;
    __u32 chunks;
    __u32 wanted;
    __u32 config_bytes;
    /* Unless this is set, one selection serves for all NVTX ranges, and one for all NVTX marks. */
    __u32 matches_names;
    /* An NVTX begin costs the first, and an end or a mark the second. With 0, no hits are written.
     */
    __u32 begin_cost_ns;
    __u32 end_cost_ns;
    /* Each of PyTorch's callbacks costs the first. Of a start's, the second comes before its span
     * begins. With 0, no hits are written. */
    __u32 torch_hit_cost_ns;
    __u32 torch_lead_ns;
    __u32 value_count; /* This is how many values Python calls can have. */
    /* This is the descriptor of the map of native/bpf/requests/tickets.c, or 0 if there is none. */
    __u32 tickets_fd;
    __u64 min_duration_ns;
    __u64 first_span_id;
    __u64 first_task;
    __s64 clock_offset_ns; /* This is the offset of the target's time namespace. */
};

/* Returns the xp_selection for an NVTX or Python name. */
typedef __u32 xp_match_name(__u32 entry_type, const char *domain, __u32 domain_size,
                            const char *name, __u32 name_size);
/* Returns the xp_selection for a GPU activity, and rewrites `name` as it is to be shown. `name` has
 * room for XP_LONGEST_TEXT bytes. */
typedef __u32 xp_match_gpu(__u32 kind, __u32 device, __u32 stream, char *name, __u32 *name_size);
/* Returns the tid to write for a thread, given the tid that it has in its own namespace. */
typedef __u32 xp_on_new_thread(__u32 own_tid);
/* Takes an entry that is no event. */
typedef void xp_on_metadata(__u32 type, __u64 id, __u32 id_type, const char *domain,
                            __u32 domain_size, const char *name, __u32 name_size);
/* Returns a new id for the stack that is the text of an XP_ENTRY_AWAIT. */
typedef __u32 xp_on_new_stack(const char *text, __u32 size, __u32 is_cut);

/* A sample names one of the last this many stacks that Python has given ids. */
enum { XP_KEPT_STACKS = 2048 };

/* The drain caches the answers, so Python runs once for each name and thread, not for each event.
 */
struct xp_agent_callbacks {
    xp_match_name *match_name;
    xp_match_gpu *match_gpu;
    xp_on_new_thread *on_new_thread;
    xp_on_metadata *on_metadata;
    xp_on_new_stack *on_new_stack;
};

#endif
