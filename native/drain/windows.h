/* SPDX-License-Identifier: Apache-2.0 */
/* Applies --window to a batch. See recording/pipeline/window_filter.py. */
#ifndef XPROBE_WINDOWS_H
#define XPROBE_WINDOWS_H

#include "batch.h"

/* A new span id makes a line longer by at most this many bytes. */
enum { XP_MOST_LINE_GROWTH = 20 };

/* The fields are those of a window in the capture's header. */
struct xp_window {
    __u64 start_ns;
    __u64 duration_ns;
    __u64 period_ns;
    __u64 repeat;
};

struct xp_kept {
    __u64 bytes;
    __u64 events;
};

/* Copies the events that are inside a window, and gives each span an id for that window alone. */
XP_EXPORT void xp_window_filter(const struct xp_window *windows, __u32 window_count,
                                const char *lines, const struct xp_index_entry *index, __u64 count,
                                char *kept_lines, struct xp_index_entry *kept_index,
                                struct xp_kept *kept);

#endif
