/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps the lines whose time is inside a window, whichever collector wrote them. */
#ifndef XPROBE_WINDOWS_H
#define XPROBE_WINDOWS_H

#include "drain.h"

/* As the capture's header gives it. */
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

/* Copies the lines that are inside a window to `kept`, each span with the id it has in there. */
XP_EXPORT void xp_window_filter(const struct xp_window *windows, __u32 count, const char *lines,
                                __u64 size, char *kept, struct xp_kept *result);
XP_EXPORT __u64 xp_window_span_id(__u64 span_id, __u64 opening_ns);

#endif
