/* SPDX-License-Identifier: Apache-2.0 */
/* Finds the lines whose time is outside the recording's interval, whichever collector wrote them.
 */
#ifndef XPROBE_INTERVAL_H
#define XPROBE_INTERVAL_H

#include "drain.h"

/* Returns how many bytes of `lines` are inside, both bounds included, and copies those to `kept`
 * unless it is NULL. A line that names a clock of its own cannot be judged, and counts as inside.
 */
XP_EXPORT __u64 xp_interval_filter(__s64 first_ns, __s64 last_ns, const char *lines, __u64 size,
                                   char *kept);

#endif
