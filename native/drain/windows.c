/* SPDX-License-Identifier: Apache-2.0 */
#include "windows.h"

#include "json.h"

/* Returns when the window around a time opened, or 0 if the time is in no window. */
static __u64 opening_of(const struct xp_window *windows, __u32 count, __s64 ts_ns) {
    for (const struct xp_window *window = windows; window < windows + count; window++) {
        if (ts_ns < (__s64)window->start_ns)
            continue;
        __u64 elapsed_ns = (__u64)ts_ns - window->start_ns;
        __u64 cycle = elapsed_ns / window->period_ns, into_ns = elapsed_ns % window->period_ns;
        if ((!window->repeat || cycle < window->repeat) && into_ns < window->duration_ns)
            return (__u64)ts_ns - into_ns;
    }
    return 0;
}

/* Mixes a window's opening into a span id. Only 52 bits change, since JavaScript reads no more. */
static __u64 id_in_window(__u64 span_id, __u64 opening_ns) {
    return span_id ^ (opening_ns * 0x9e3779b97f4a7c15u) >> 12;
}

/* Copies a line with the entry's span id in place of its own, and returns the end of the copy. */
static char *copy_with_span_id(char *out, const char *line, const struct xp_index_entry *entry) {
    const char *rest = line + entry->span_id_at;
    while (*rest >= '0' && *rest <= '9')
        rest++;
    out = json_unsigned(mempcpy(out, line, entry->span_id_at), entry->span_id);
    return mempcpy(out, rest, (size_t)(line + entry->size - rest));
}

void xp_window_filter(const struct xp_window *windows, __u32 window_count, const char *lines,
                      const struct xp_index_entry *index, __u64 count, char *kept_lines,
                      struct xp_index_entry *kept_index, struct xp_kept *kept) {
    *kept = (struct xp_kept){0};
    for (__u64 at = 0; at < count; lines += index[at].size, at++) {
        struct xp_index_entry entry = index[at];
        __u64 opening_ns = opening_of(windows, window_count, entry.ts_ns);
        if (!opening_ns)
            continue;
        char *out = kept_lines + kept->bytes;
        if (entry.span_id_at) {
            entry.span_id = id_in_window(entry.span_id, opening_ns);
            entry.size = (__u32)(copy_with_span_id(out, lines, &entry) - out);
        } else {
            memcpy(out, lines, entry.size);
        }
        kept->bytes += entry.size;
        kept_index[kept->events++] = entry;
    }
}
